import { Sandbox } from 'e2b'

// It leaves a sandbox with a command that waits for input, and keeps its token in a file there.
const sandbox = await Sandbox.create({ metadata: { stage: 'before' } })
await sandbox.files.write('token', sandbox.envdAccessToken)
const command = await sandbox.commands.run('read; seq 100 | while read n; do echo $n; sleep 0.03; done', { background: true, stdin: true })
await command.disconnect()
