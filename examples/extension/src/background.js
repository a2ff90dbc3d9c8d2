// A side panel, because a popup would close as soon as the sign-in window opens.
chrome.sidePanel.setPanelBehavior({ openPanelOnActionClick: true });
