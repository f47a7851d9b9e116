// Run from the top of the repository, since ESLint looks at nothing above where it is run:
//
//   tests/system/clients/node_modules/.bin/eslint --config tests/system/clients/eslint.config.js \
//     hosts/desktop/src/gateway/http/console tests/system/clients

import js from "@eslint/js";
import globals from "globals";

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "srcdoc", "write"];

export default [
  { ignores: ["**/.venv/"] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": ["error", { destructuring: "all" }] } },
  {
    files: ["hosts/desktop/src/gateway/http/console/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-restricted-globals": ["error", "DOMParser", "name", "status", "event"],
      "no-restricted-properties": ["error", ...MARKUP.map((property) => ({ property, message: "Show it as text." }))],
    },
  },
  { files: ["tests/system/clients/*.js"], languageOptions: { globals: globals.node } },
  // Parts of this test run in the page.
  { files: ["tests/system/clients/console.test.js"], languageOptions: { globals: globals.browser } },
];
