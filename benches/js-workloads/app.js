// The JavaScript workloads of PIE and TeeMate, each at its own path. Each makes its input from a fixed seed.
import { auth, cryptoAes, cryptoMd5, encFile } from "./cryptography.js";
import { binarySearch, partialSums, sleep, uploader } from "./numbers.js";
import { dynamicHtml, regexpDna, validateInput } from "./text.js";

const WORKLOADS = {
  "/auth": auth,
  "/enc-file": encFile,
  "/dynamic-html": dynamicHtml,
  "/sleep": sleep,
  "/uploader": uploader,
  "/binary-search": binarySearch,
  "/crypto-aes": cryptoAes,
  "/crypto-md5": cryptoMd5,
  "/partial-sums": partialSums,
  "/regexp-dna": regexpDna,
  "/validate-input": validateInput,
};

export async function handle({ path }) {
  return String(await WORKLOADS[path]());
}
