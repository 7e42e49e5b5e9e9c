package containers

import (
	"regexp"
	"strings"
)

// The codes that a shell gives a program that cannot run, one that is missing, and one that SIGKILL ended.
const (
	ExitCannotRun = 126
	ExitNotFound  = 127
	ExitKilled    = 137
)

// StartError means that the OCI runtime would not start a process as specified.
type StartError struct {
	// Code is what a shell would exit with: 127 for a missing program, 126 for one that cannot run, else 128.
	Code  int
	Cause string
}

func (r *StartError) Error() string { return r.Cause }

// startFailure matches what the shim and runc put around the cause.
var startFailure = regexp.MustCompile(`(?s)OCI runtime (?:create|exec) failed: ` +
	`(?:runc create failed: |exec failed: |unable to start container process: |error during container init: )*(.*?)(?:: unknown)?$`)

// classify turns an OCI runtime's failure to start a process, which has no code of its own, into a StartError.
func classify(err error) error {
	if err == nil {
		return nil
	}
	match := startFailure.FindStringSubmatch(err.Error())
	if match == nil {
		return err
	}
	failure := &StartError{Code: 128, Cause: match[1]}
	if cause := strings.ToLower(failure.Cause); strings.HasPrefix(cause, "exec: ") || strings.Contains(cause, "executable") ||
		strings.Contains(cause, "is not a regular file") {
		failure.Code = ExitCannotRun
		if strings.Contains(cause, "not found") || strings.Contains(cause, "no such file") {
			failure.Code = ExitNotFound
		}
	}
	return failure
}
