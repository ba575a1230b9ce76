// An ordinary app on OpenAI's SDK with streaming, or on Anthropic's if the question says so.
import { readFileSync } from "node:fs";

const question = readFileSync(0, "utf8");
const messages = [{ role: "user", content: question }];

if (question.includes("anthropic")) {
  const client = new (await import("@anthropic-ai/sdk")).default();
  for (;;) {
    const reply = await client.messages.create({ model: "claude-haiku-4-5", max_tokens: 99, messages });
    const calls = reply.content.filter((block) => block.type === "tool_use");
    if (!calls.length) {
      console.log(reply.content.at(-1).text);
      break;
    }
    const results = calls.map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: "sunny" }));
    messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
  }
} else {
  const client = new (await import("openai")).default();
  for (;;) {
    const request = { model: "gpt-6.1-sol", messages, stream_options: { include_usage: true } };
    const said = await client.chat.completions.stream(request).finalMessage();
    if (!said.tool_calls?.length) {
      console.log(said.content);
      break;
    }
    messages.push(said, ...said.tool_calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: "sunny" })));
  }
}
