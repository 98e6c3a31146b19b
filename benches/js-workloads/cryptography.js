// The ciphers here are work for the engine. They are not fit to protect anything.
import { expect, hex, noise, utf8 } from "./input.js";

const FILE = noise(16384);
const KEY = Uint8Array.from({ length: 16 }, (_, at) => at);

const double = (byte) => ((byte << 1) ^ (byte & 0x80 ? 0x1b : 0)) & 0xff;
const SBOX = new Uint8Array(256).fill(0x63);
{
  const powers = [1];
  while (powers.length < 255) powers.push(powers.at(-1) ^ double(powers.at(-1)));
  powers.forEach((power, at) => {
    const inverse = powers[(255 - at) % 255];
    const spread = inverse ^ (inverse << 1) ^ (inverse << 2) ^ (inverse << 3) ^ (inverse << 4);
    SBOX[power] = spread ^ (spread >> 8) ^ 0x63;
  });
}

/** AES-128, as FIPS 197 defines it. Gives a function that encrypts one block in place. */
function aes(key) {
  const keys = new Uint8Array(176);
  keys.set(key);
  for (let at = 16, constant = 1; at < 176; at++) {
    const last = at % 16 < 4 ? SBOX[keys[at - (at % 4) - 4 + ((at + 1) % 4)]] : keys[at - 4];
    keys[at] = keys[at - 16] ^ last ^ (at % 16 ? 0 : constant);
    if (at % 16 === 0) constant = double(constant);
  }
  const shifted = new Uint8Array(16);
  return (block) => {
    for (let at = 0; at < 16; at++) block[at] ^= keys[at];
    for (let round = 1; round <= 10; round++) {
      for (let at = 0; at < 16; at++) shifted[at] = SBOX[block[(5 * at) % 16]];
      for (let top = 0; top < 16; top += 4) {
        const sum = shifted[top] ^ shifted[top + 1] ^ shifted[top + 2] ^ shifted[top + 3];
        for (let at = top; at < top + 4; at++) {
          const mixed = round < 10 ? sum ^ double(shifted[at] ^ shifted[top + ((at + 1) % 4)]) : 0;
          block[at] = shifted[at] ^ mixed ^ keys[16 * round + at];
        }
      }
    }
    return block;
  };
}
expect(hex(aes(KEY)(KEY.map((at) => 0x11 * at))), "69c4e0d86a7b0430d8cdb78070b4c55a");

function counterMode(bytes) {
  const [encrypt, block] = [aes(KEY), new Uint8Array(16)];
  return bytes.map((byte, at) => {
    if (at % 16 === 0) encrypt(Object.assign(block.fill(0), [at >> 4, at >> 12, at >> 20]));
    return byte ^ block[at % 16];
  });
}

const SINES = Array.from({ length: 64 }, (_, at) => Math.floor(Math.abs(Math.sin(at + 1)) * 2 ** 32));
const TURNS = [7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21];

/** MD5, as RFC 1321 defines it. */
function md5(bytes) {
  const words = new Int32Array(16 * (((bytes.length + 8) >> 6) + 1));
  const padded = new Uint8Array(words.buffer);
  padded.set(bytes);
  [padded[bytes.length], words[words.length - 2]] = [0x80, 8 * bytes.length];
  const state = Int32Array.of(0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476);
  for (let start = 0; start < words.length; start += 16) {
    let [a, b, c, d] = state;
    for (let step = 0; step < 64; step++) {
      const round = step >> 4;
      const mix = round === 0 ? (b & c) | (~b & d) : round === 1 ? (d & b) | (~d & c) : round === 2 ? b ^ c ^ d : c ^ (b | ~d);
      const word = round === 0 ? step : round === 1 ? 5 * step + 1 : round === 2 ? 3 * step + 5 : 7 * step;
      const sum = (a + mix + SINES[step] + words[start + (word % 16)]) | 0;
      const turn = TURNS[4 * round + (step % 4)];
      a = d;
      d = c;
      c = b;
      b = (b + ((sum << turn) | (sum >>> (32 - turn)))) | 0;
    }
    [a, b, c, d].forEach((word, at) => (state[at] += word));
  }
  return hex(state.buffer);
}
expect(md5(utf8("abc")), "900150983cd24fb0d6963f7d28e17f72");

async function mac(bytes) {
  const key = await crypto.subtle.importKey("raw", KEY, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  return hex(await crypto.subtle.sign("HMAC", key, bytes));
}

/** Checks a login's password against a salted hash, and issues a signed token. */
export async function auth() {
  const { user, password } = JSON.parse(`{"user": "patient-17", "password": "bc"}`);
  const hash = hex(await crypto.subtle.digest("SHA-256", utf8(`a${password}`)));
  expect(hash, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  const claims = btoa(JSON.stringify({ user, scope: "records" }));
  return `${claims}.${await mac(utf8(claims))}`;
}

/** Encrypts and authenticates 16 KiB. */
export const encFile = () => mac(counterMode(FILE));

export function cryptoAes() {
  const text = FILE.subarray(0, 2048);
  expect(hex(counterMode(counterMode(text))), hex(text));
  return text.length;
}

export const cryptoMd5 = () => md5(FILE);
