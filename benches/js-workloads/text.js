import { seeded } from "./input.js";

function word(draw, letters, length) {
  return Array.from({ length }, () => letters[draw(letters.length)]).join("");
}

const GENOME = word(seeded(2), "acgt", 50_000);

export function dynamicHtml() {
  const draw = seeded(3);
  const escape = (text) => text.replace(/[&<>"]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  const rows = Array.from({ length: 300 }, (_, at) => `<tr><td>${at}<td>${escape(word(draw, "abcdef <&>", 8))}`);
  return `<!doctype html><title>Results</title><table>${rows.join("\n")}</table>`;
}

export function regexpDna() {
  const motifs = [/tata[at]a[at]/g, /gaattc|ggatcc/g, /atg(?:[acgt]{3}){4}ta[ag]/g, /(?:ca){4,}/g];
  return [...motifs.map((motif) => GENOME.match(motif)?.length ?? 0), GENOME.replace(/cg/g, "").length];
}

export function validateInput() {
  const draw = seeded(4);
  let valid = 0;
  for (let turn = 0; turn < 500; turn++) {
    const [address, code] = [`${word(draw, "abc.@", 6)}@${word(draw, "xyz.", 5)}.example`, word(draw, "0123456789x", 5)];
    if (/^\w+(\.\w+)*@\w+(\.\w+)+$/.test(address) && /^\d{5}$/.test(code)) valid++;
  }
  return valid;
}
