// toYAML writes a value as YAML, with lists of plain values on one line. Every string is quoted, so none can change the structure.
export function toYAML(value, indent = "") {
  const isNested = (item) =>
    item !== null && typeof item === "object" && (Array.isArray(item) ? item.some(isNested) : Object.keys(item).length > 0);
  if (!isNested(value)) return Array.isArray(value) ? `[${value.map((item) => JSON.stringify(item)).join(", ")}]` : JSON.stringify(value);
  const deeper = `${indent}  `;
  const lines = Array.isArray(value)
    ? value.map((item) => `- ${toYAML(item, deeper)}`)
    : Object.entries(value).map(([key, item]) => `${key}:${isNested(item) ? `\n${deeper}` : " "}${toYAML(item, deeper)}`);
  return lines.join(`\n${indent}`);
}
