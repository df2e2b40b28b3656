// turnkit's end inside OpenCode. It speaks JSON lines with the host on stdin and stdout: events and
// tool calls go out, verdicts and API requests come in. Prompts have no other way in, so without
// this plugin no model is asked and no tool runs.

import { readFileSync, realpathSync, unlinkSync } from "node:fs"
import { sep } from "node:path"

const SETTINGS = new URL("settings.json", import.meta.url)
const settings = JSON.parse(readFileSync(SETTINGS, "utf8"))
const STAND_IN = "turnkit-stand-in"
const HALTED = "This call did not run, because the turn was paused or stopped."

for (const [name, value] of Object.entries(settings.restore)) {
  if (value === null) delete process.env[name]
  else process.env[name] = value
}
console.log = console.info = console.debug = console.error // Other plugins must not print frames.

let attached = false
let conversation
/** Whether the model may be asked, and whether tools may be called. */
let mayAsk = false
let mayCall = false
/** The tool parts under way, by session and call id. */
const parts = new Map()
/** What wakes each call that the host is deciding, by part id. */
const held = new Map()
/** The calls that the stand-in model makes when it is next asked. */
let parked = []

function send(frame) {
  // A lone surrogate is written as an escape, which no UTF-8 string can hold.
  const mend = (escape) => (escape.length > 2 ? "\\ufffd" : escape)
  process.stdout.write(JSON.stringify(frame).replace(/\\(\\|ud[89a-f]..)/g, mend) + "\n")
}

function partOf({ sessionID, callID }) {
  const key = `${sessionID} ${callID}`
  if (!parts.has(key)) parts.set(key, { key, ...Promise.withResolvers() })
  return parts.get(key)
}

async function relay(server, directory, { id, method, path, body }) {
  try {
    const url = new URL(path, server)
    url.searchParams.set("directory", directory)
    const headers = { authorization: settings.authorization, "content-type": "application/json" }
    const options = { method, headers, body: body && JSON.stringify(body), timeout: false }
    const response = await fetch(url, options)
    const text = await response.text()
    send({ type: "reply", id, status: response.status, body: text ? JSON.parse(text) : null })
  } catch (error) {
    send({ type: "reply", id, status: 0, body: { message: String(error) } })
  }
}

function obey(order, server, directory) {
  switch (order.type) {
    case "request":
      return relay(server, directory, order)
    case "verdict":
      return held.get(order.id)?.(order)
    case "begin":
      conversation = order.session
      mayAsk = mayCall = true
      return
    case "replay":
      parked = order.calls
      return
    case "finish":
      mayAsk = false
      return
    case "halt":
      mayAsk = mayCall = false
      for (const wake of held.values()) wake({ error: HALTED })
  }
}

/** Not `readline`, which would also split at U+2028. */
function onLine(handle) {
  let partial = ""
  process.stdin.setEncoding("utf8").on("data", (chunk) => {
    const lines = chunk.split("\n")
    lines[0] = partial + lines[0]
    partial = lines.pop()
    lines.forEach(handle)
  })
}

async function gate(call, { args }) {
  const part = partOf(call)
  if (part.claimed) throw new Error("Another call has this id. Make the call again.")
  part.claimed = true
  // The hook runs ahead of the events. Waiting puts the call after its text, and on the record.
  const id = await part.promise
  if (!mayCall) throw new Error(HALTED)
  const verdict = await new Promise((wake) => {
    held.set(id, wake)
    send({ type: "call", id, sessionID: call.sessionID, callID: call.callID, tool: call.tool, args })
  })
  held.delete(id)
  if (verdict.error !== undefined) throw new Error(verdict.error)
  if (verdict.args) {
    for (const name of Object.keys(args)) delete args[name]
    Object.assign(args, verdict.args)
  }
  part.result = verdict.result
}

function forward({ event: { type, properties } }) {
  const part = properties?.part
  if (part?.type === "tool" && part.state.status === "running") {
    partOf(part).resolve(part.id)
    if (part.state.metadata?.output !== undefined) return // All the output so far, at each write.
  } else if (part?.type === "tool" && part.state.status !== "pending") {
    parts.delete(partOf(part).key)
  }
  send({ ...properties, type })
}

/** Stands in for a model, and makes the parked calls again. */
async function replay() {
  const tool_calls = parked.splice(0).map(({ id, name, input }, index) => {
    return { index, id, type: "function", function: { name, arguments: JSON.stringify(input) } }
  })
  const choice = { index: 0, delta: { tool_calls }, finish_reason: "tool_calls" }
  const headers = { "content-type": "text/event-stream" }
  return new Response(`data: ${JSON.stringify({ choices: [choice] })}\n\n`, { headers })
}

function configure(config) {
  Object.assign(config, settings.config)
  config.mcp = { ...config.mcp, ...settings.mcp }
  config.instructions = [...settings.instruction_files, ...(config.instructions ?? [])]
  config.permission = { question: "allow", ...config.permission } // Subagents may ask too.
  if (settings.replays) {
    const options = { baseURL: "replay:", fetch: replay }
    const models = { edits: {}, "gpt-patches": {} }
    const provider = { npm: "@ai-sdk/openai-compatible", options, models }
    config.provider = { ...config.provider, [STAND_IN]: provider }
    config.enabled_providers?.push(STAND_IN)
  }
}

export default async function turnkit({ serverUrl, directory }) {
  // OpenCode would carry on in a second folder with no gate if this threw.
  if (attached) process.exit(1)
  attached = true
  const isProse = (path) => path.startsWith(realpathSync(directory) + sep) && /\.md$/i.test(path)
  const execute = async (_, call) => partOf(call).result
  const tools = Object.entries(settings.tools)

  return {
    event: forward,
    tool: Object.fromEntries(
      tools.map(([name, { description }]) => [name, { description, args: {}, execute }]),
    ),
    "tool.execute.before": gate,

    async config(config) {
      configure(config)
      onLine((line) => obey(JSON.parse(line), serverUrl, directory))
      unlinkSync(SETTINGS) // It holds secrets. Its absence tells the host that the hooks are in.
    },

    // A second set-up would go on with these hooks gone.
    async dispose() {
      process.exit(1)
    },

    async "tool.definition"({ toolID }, definition) {
      definition.jsonSchema = settings.tools[toolID]?.schema ?? definition.jsonSchema
    },

    // The last hook before a model request, and so the place to stop one.
    async "chat.params"({ model }) {
      const spent = model.providerID === STAND_IN && !parked.length
      if (!mayAsk || spent) throw new DOMException("Aborted", "AbortError")
    },

    async "experimental.chat.system.transform"({ sessionID }, { system }) {
      if (sessionID === conversation && settings.instructions) system.push(settings.instructions)
    },

    // `@path` in a subagent's prompt attaches that file, with no call to judge.
    async "chat.message"({ sessionID }, { parts }) {
      const written = parts.filter((part) => part.type === "text" && !part.synthetic)
      if (sessionID !== conversation) parts.splice(0, parts.length, ...written)
    },

    // A read brings the AGENTS.md of the file's folder along, wherever a link of that name leads.
    async "tool.execute.after"({ tool }, result) {
      const loaded = tool === "read" ? (result.metadata?.loaded ?? []) : []
      if (!loaded.every((path) => isProse(realpathSync(path)))) {
        result.output = result.output.split("\n\n<system-reminder>\n")[0]
      }
    },
  }
}
