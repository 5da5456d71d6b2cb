import js from "@eslint/js";

// The scripts of the page share one scope, so only the type checker can tell what is defined.
const sharedScope = { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] };

export default [{ languageOptions: { sourceType: "script" }, rules: { ...js.configs.recommended.rules, ...sharedScope } }];
