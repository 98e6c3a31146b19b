// Uses all of the helper. The functions in the other languages give the same answers.
import * as cloister from "#cloister";

let calls = 0;

export async function handle(request: cloister.Request): Promise<cloister.Answer> {
  calls += 1;
  switch (request.path) {
    case "/state": {
      const bucket = new cloister.Bucket();
      const before = bucket.getText("note") ?? "none";
      if (request.body.length) bucket.set("note", request.body);
      else bucket.delete("note");
      return `${bucket.increment("visits")} ${before}`;
    }
    case "/secret":
      return cloister.secret("key");
    case "/fetch": {
      const answer = await fetch(request.text(), { method: "POST", headers: { "x-note": "sent" }, body: "ping" });
      const headers = { "x-note": request.headers.get("x-note") ?? "" };
      return new Response(await answer.text(), { status: answer.status + 1, headers });
    }
    case "/random":
      return `${Math.random()} ${crypto.getRandomValues(new Uint32Array(4))} ${crypto.randomUUID()}`;
    case "/calls":
      return String(calls);
    default:
      return request.body;
  }
}
