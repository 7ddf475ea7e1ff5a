// Numbers, sizes and times as people read them.

const digits = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

export const number = (value) => digits.format(value);
export const count = (n, thing) => `${number(n)} ${thing}${n === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function memory(bytes) {
  const power = bytes >= 2 ** 40 ? 40 : bytes && bytes < 2 ** 30 ? 20 : 30;
  const units = power === 20 ? Math.round(bytes / 2 ** power) : bytes / 2 ** power;
  return `${number(units)}\u00a0${{ 20: "MiB", 30: "GiB", 40: "TiB" }[power]}`;
}

export function duration(seconds) {
  const minutes = Math.floor(Math.max(0, seconds) / 60);
  if (minutes < 1) return `${Math.floor(Math.max(0, seconds))} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes >= 2880) return `${Math.floor(minutes / 1440)} days`;
  return `${Math.floor(minutes / 60)} h` + (minutes % 60 ? ` ${minutes % 60} min` : "");
}

/** Like `duration`, but 90 s is no minute to someone who waits. */
export const wait = (seconds) => (seconds < 120 ? `${Math.round(seconds)} s` : duration(seconds));

export function clock(time, seconds = true) {
  const parts = { hour: "2-digit", minute: "2-digit", second: seconds ? "2-digit" : undefined };
  return new Date(time * 1000).toLocaleTimeString([], { ...parts, hourCycle: "h23" });
}

export function size({ cores, memory: bytes, gpus, gpu_type, queue }) {
  const parts = [count(cores, "core"), memory(bytes)];
  if (gpus) parts.push(count(gpus, gpu_type ? `${gpu_type} GPU` : "GPU"));
  if (queue) parts.push(`queue ${queue}`);
  return parts.join(" · ");
}
