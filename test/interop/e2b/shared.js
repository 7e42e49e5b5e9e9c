import http from 'node:http'
import { after } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from 'e2b'

export const bridge = process.env.E2B_API_URL

const made = []
after(() => Promise.all(made.map((sandbox) => sandbox.kill())))

// create makes a sandbox that is killed when the script ends.
export async function create(template, options) {
  const sandbox = await Sandbox.create(template, options)
  made.push(sandbox)
  return sandbox
}

export async function output(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout.trim()
}

// until repeats a check until it holds. The Go test bounds the time.
export async function until(check) {
  while (!(await check())) await sleep(50)
}

// request sends a request to the bridge under a host name, as a browser does for one that ends in .localhost.
export function request(host, path, headers = {}) {
  return http.get(bridge + path, { headers: { host, ...headers }, agent: false })
}

export function get(host, path, headers) {
  return new Promise((resolve, reject) => {
    request(host, path, headers)
      .on('error', reject)
      .on('response', async (response) => resolve({ status: response.statusCode, text: (await response.toArray()).join('') }))
  })
}
