export function handle() {
  return "Hello, world!\n";
}
