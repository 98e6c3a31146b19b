// For TypeScript, rename this file to app.ts. Packages from npm are bundled in.
import * as cloister from "#cloister";

/**
 * Answers one request, in a sandbox that no other request has used.
 * @param {cloister.Request} request
 * @returns {Promise<cloister.Answer>}
 */
export async function handle(request) {
  // What a function prints goes to its log, which only the app's owner can read.
  console.log(request.method, request.path);

  // const visits = new cloister.Bucket().increment("visits");
  // const key = cloister.secret("api_key");
  // const answer = await (await fetch("https://api.example.com/", { headers: { authorization: key } })).json();
  return `Hello, ${request.text().trim() || cloister.setting("name") || "world"}!\n`;
}

// If you export startUp(), the node runs it once, with the function's files, and each call begins after it.
