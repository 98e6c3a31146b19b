// For componentize-qjs, whose engine has none of the web's interfaces.
import types from "wasi:http/types@0.2.10";

const GREETING = Uint8Array.from("Hello, world!\n", (letter) => letter.charCodeAt(0));

export const incomingHandler = {
  handle(request, out) {
    request[Symbol.dispose]();
    const response = new types.OutgoingResponse(types.Fields.fromList([]));
    const body = response.body();
    types.ResponseOutparam.set(out, { tag: "ok", val: response });
    const stream = body.write();
    stream.checkWrite();
    stream.write(GREETING);
    stream[Symbol.dispose]();
    types.OutgoingBody.finish(body, null);
  },
};
