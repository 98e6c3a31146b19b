// Requests and answers, with their bodies whole. The engine's own `fetch` event can serve only one request in an
// instance, so it would rule out `reuse`.

import * as types from "wasi:http/types@0.2.10";

import { closing, readAll } from "./handles";

const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

/** What a caller sent. Each part is fetched when it is first used, which has to be before the answer. */
export class Request {
  readonly #request: types.IncomingRequest;
  #target?: string;
  #headers?: Map<string, string>;
  #body?: Uint8Array<ArrayBuffer>;

  constructor(request: types.IncomingRequest) {
    this.#request = request;
  }

  get method(): string {
    const method = this.#request.method();
    return method.val ?? method.tag.toUpperCase();
  }

  /** Without `/APP/NAME`, and without the query. */
  get path(): string {
    return (this.#target ??= this.#request.pathWithQuery() ?? "/").split("?", 1)[0];
  }

  get query(): URLSearchParams {
    const { length } = this.path;
    return new URLSearchParams(this.#target?.slice(length));
  }

  /** By their names in lower case. */
  get headers(): Map<string, string> {
    if (this.#headers) return this.#headers;
    const headers = new Map<string, string>();
    for (const [name, value] of closing(this.#request.headers(), (fields) => fields.entries())) {
      const before = headers.has(name) ? headers.get(name) + (name === "cookie" ? "; " : ", ") : "";
      headers.set(name, before + decoder.decode(value));
    }
    return (this.#headers = headers);
  }

  get body(): Uint8Array<ArrayBuffer> {
    return (this.#body ??= closing(this.#request.consume(), (body) => closing(body.stream(), readAll)));
  }

  text(): string {
    return decoder.decode(this.body);
  }

  json(): unknown {
    return JSON.parse(this.text());
  }
}

/** Text or bytes with the status 200, or the web's `Response`. */
export type Answer = string | Uint8Array | Response;

const TEXT: [string, Uint8Array][] = [["content-type", encoder.encode("text/plain; charset=utf-8")]];
/** A `Response` from `fetch` may have these, and they belong to its own connection. */
const OF_THE_CONNECTION = ["connection", "keep-alive", "transfer-encoding"];

function send(out: types.ResponseOutparam, status: number, headers: [string, Uint8Array][], bytes: Uint8Array): void {
  const response = new types.OutgoingResponse(types.Fields.fromList(headers));
  response.setStatusCode(status);
  const body = response.body();
  types.ResponseOutparam.set(out, { tag: "ok", val: response });
  closing(body.write(), (stream) => {
    for (let done = 0; done < bytes.length; ) {
      const room = Number(stream.checkWrite());
      if (room > 0) stream.write(bytes.subarray(done, (done += room)));
      else stream.blockingFlush();
    }
  });
  types.OutgoingBody.finish(body, undefined);
}

/** The export `wasi:http/incoming-handler`. */
export function serve(handle: (request: Request) => Answer | Promise<Answer>) {
  return {
    async handle(request: types.IncomingRequest, out: types.ResponseOutparam): Promise<void> {
      const answer = await handle(new Request(request));
      closing(request, () => undefined);
      if (typeof answer === "string") return send(out, 200, TEXT, encoder.encode(answer));
      if (answer instanceof Uint8Array) return send(out, 200, [], answer);
      const headers = [...answer.headers].filter(([name]) => !OF_THE_CONNECTION.includes(name));
      const encoded = headers.map(([name, value]): [string, Uint8Array] => [name, encoder.encode(value)]);
      send(out, answer.status, encoded, new Uint8Array(await answer.arrayBuffer()));
    },
  };
}
