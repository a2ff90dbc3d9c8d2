// Nothing here is secret. The provider's key stays in the gateway.
export const config = {
  gateway: "http://127.0.0.1:4290",
  model: "gpt-4o-mini",
  authorizationEndpoint: "https://accounts.google.com/o/oauth2/v2/auth",
  clientId: "YOUR_CLIENT_ID.apps.googleusercontent.com",
};
