// Gets an ID token, which is a JWT. `chrome.identity.getAuthToken` gives an access token, which is not.

import { config } from "./config.js";

/** @typedef {{ token: string, expiresAt: number }} Session */

const RENEW_BEFORE_MS = 60_000;

/**
 * A token with time left: the kept one, else one renewed unseen, else one from the sign-in window.
 * @returns {Promise<string>}
 */
export async function idToken() {
  const { session } = /** @type {{ session?: Session }} */ (await chrome.storage.session.get("session"));
  if (session && session.expiresAt - Date.now() > RENEW_BEFORE_MS) return session.token;
  const fresh = await authorize(false).catch(() => authorize(true));
  await chrome.storage.session.set({ session: fresh });
  return fresh.token;
}

/** @returns {Promise<void>} */
export function forgetToken() {
  return chrome.storage.session.remove("session");
}

/**
 * @param {boolean} interactive Whether a window may open.
 * @returns {Promise<Session>}
 */
async function authorize(interactive) {
  const nonce = crypto.randomUUID();
  const query = new URLSearchParams({
    client_id: config.clientId,
    redirect_uri: chrome.identity.getRedirectURL(),
    response_type: "id_token",
    scope: "openid",
    prompt: interactive ? "select_account" : "none",
    nonce,
  });
  const url = `${config.authorizationEndpoint}?${query}`;
  const redirect = await chrome.identity.launchWebAuthFlow({ url, interactive });
  const token = redirect && new URLSearchParams(new URL(redirect).hash.slice(1)).get("id_token");
  if (!token) throw new Error("Sign-in did not finish.");
  // The gateway checks the signature. Only this side knows the nonce.
  const claims = JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
  if (claims.nonce !== nonce) throw new Error("Sign-in gave a token for another request.");
  // By its lifetime, since this computer's clock may be wrong.
  return { token, expiresAt: Date.now() + (claims.exp - claims.iat) * 1000 };
}
