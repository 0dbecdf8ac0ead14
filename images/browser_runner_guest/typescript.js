// Lets Node load TypeScript as tsc would. By itself it takes no enum, and no import of a type that lacks `type`.
"use strict";
const { execFileSync } = require("node:child_process");
const { registerHooks } = require("node:module");
const { fileURLToPath } = require("node:url");

const TYPESCRIPT = /\.[cm]?ts$/;

registerHooks({
  resolve(name, context, next) {
    try {
      return next(name, context);
    } catch (error) {
      if (!name.startsWith(".") || !TYPESCRIPT.test(context.parentURL)) throw error;
      for (const ending of [".ts", ".js", "/index.ts"]) {
        try {
          return next(name.replace(/\.js$/, "") + ending, context);
        } catch {} // The first error names what the job wrote.
      }
      throw error;
    }
  },
  load(url, context, next) {
    if (!TYPESCRIPT.test(url)) return next(url, context);
    const flags = ["--sourcemap=inline", "--log-level=error"];
    const source = execFileSync("esbuild", [fileURLToPath(url), ...flags], { encoding: "utf8", maxBuffer: Infinity, stdio: "pipe" });
    return { source, format: /^(import|export)\b/m.test(source) ? "module" : "commonjs", shortCircuit: true };
  },
});
