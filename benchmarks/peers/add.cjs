// The function target, as a promptfoo provider.
module.exports = class {
  id() {
    return "add";
  }

  async callApi(question) {
    return { output: String(Number(question.split(" ")[2]) + 7) };
  }
};
