import assert from 'node:assert/strict'
import { Sandbox } from 'e2b'

const [found] = await Sandbox.list({ query: { metadata: { stage: 'before' } } }).nextItems()
const sandbox = await Sandbox.connect(found.sandboxId)
assert.equal(await sandbox.files.read('token'), sandbox.envdAccessToken)

// The test kills the node's agent when it reads "following". Every line must still come, once.
const [{ pid }] = await sandbox.commands.list()
const command = await sandbox.commands.connect(pid, { onStdout: (text) => /^5$/m.test(text) && console.log('following') })
await command.sendStdin('\n')
assert.equal((await command.wait()).stdout, Array.from({ length: 100 }, (_, i) => `${i + 1}\n`).join(''))
await sandbox.kill()
