import { Sandbox } from 'e2b'

// It leaves a sandbox with a command that waits for input, and keeps its token in a file there.
const sandbox = await Sandbox.create({ metadata: { stage: 'before' } })
await sandbox.files.write('token', sandbox.envdAccessToken)
const count = 'read; for round in agent control; do until [ -e /tmp/$round ]; do echo $((n++)) $round; sleep 0.05; done; done'
const command = await sandbox.commands.run(count, { background: true, stdin: true, timeoutMs: 0 })
await command.disconnect()
