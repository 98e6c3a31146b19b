// Reads a file and draws a number at start-up.
import { readFile } from "#cloister";

const read = () => new TextDecoder().decode(readFile("/data/words"));
let [words, drawn] = ["", 0];

export function startUp() {
  console.log("loading");
  [words, drawn] = [read(), Math.random()];
}

export function handle() {
  console.log("called");
  const answer = `${words} ${read()} ${drawn} ${Math.random()}`;
  words = "used";
  return answer;
}
