import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox } from 'e2b'
import { until } from './shared.js'

test('a sandbox, its token and its command outlive restarts', async () => {
  const [found] = await Sandbox.list({ query: { metadata: { stage: 'before' } } }).nextItems()
  const sandbox = await Sandbox.connect(found.sandboxId)
  assert.equal(await sandbox.files.read('token'), sandbox.envdAccessToken)

  // The test kills a part of Zero when it reads "following", and then ends that round by a file. Every line must come, and once.
  const [{ pid }] = await sandbox.commands.list()
  const command = await sandbox.commands.connect(pid, { timeoutMs: 0 })
  await command.sendStdin('\n')
  for (const round of ['agent', 'control']) {
    await until(() => command.stdout.includes(round))
    console.log(`following ${round}`)
  }
  const lines = (await command.wait()).stdout.trim().split('\n')
  assert.deepEqual(lines.map((line) => parseInt(line)), [...lines.keys()])
  await sandbox.kill()
})
