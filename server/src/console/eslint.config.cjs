// CommonJS, so that NODE_PATH finds the packages that .ci/run installs outside the tree.
const { configs } = require("@eslint/js");

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Keys and values must stay text; build elements with dom.js.",
}));

module.exports = [
  {
    files: ["assets/**/*.js"],
    rules: {
      ...configs.recommended.rules,
      // tsc finds these, and knows the browser's names.
      "no-undef": "off",
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-eval": "error",
      "no-restricted-properties": ["error", ...markup],
      "prefer-const": "error",
    },
  },
];
