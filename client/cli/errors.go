package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zero/zero/client/specfile"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/strict"
)

const (
	exitFailed      = 1
	exitChanges     = 2
	exitInterrupted = 130
)

// The classes of error that only the command line has.
const (
	codeFailed      api.Code = "failed"
	codeStalled     api.Code = "stalled"
	codeSuperseded  api.Code = "superseded"
	codeSuspended   api.Code = "suspended"
	codeTimeout     api.Code = "timeout"
	codeInterrupted api.Code = "interrupted"
)

// exitStatus ends the command with a status, and says nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// failure is an error as it is printed: the API's, with each fault's place in its file.
type failure struct {
	Code    api.Code      `json:"code"`
	Message string        `json:"message"`
	Details []placedFault `json:"details"`
	status  int
}

func (f *failure) Error() string { return f.Message }

func interrupted(message string) *failure {
	return &failure{Code: codeInterrupted, Message: message, status: exitInterrupted}
}

type placedFault struct {
	strict.Fault
	File   string `json:"file,omitzero"`
	Line   int    `json:"line,omitzero"`
	Column int    `json:"column,omitzero"`
}

func (f placedFault) String() string {
	place := f.File
	if f.Line > 0 {
		place = fmt.Sprintf("%s:%d:%d", f.File, f.Line, f.Column)
	}
	text := joined(": ", place, f.Fault.String())
	if slices.ContainsFunc(f.Allowed, func(allowed string) bool { return !strings.Contains(f.Message, allowed) }) &&
		!strings.Contains(f.Message, "did you mean") {
		text += " (allowed: " + strings.Join(f.Allowed, ", ") + ")"
	}
	return text
}

// faultList finds the error that lists a document's faults, or gives nil.
func faultList(err error) *api.Error {
	if invalid, ok := errors.AsType[*api.Error](err); ok && len(invalid.Details) > 0 && invalid.Code != api.Conflict {
		return invalid
	}
	return nil
}

// inFile places the faults that an error lists in the file that they were found in. Other errors pass through.
func inFile(err error, source specfile.Source) error {
	if invalid := faultList(err); invalid != nil {
		return faultsInFiles(invalid.Code, placeFaults(source, invalid.Details))
	}
	return err
}

// placeFaults gives a document's faults in the order of its file. One that says that the list was cut stays last.
func placeFaults(source specfile.Source, faults []strict.Fault) []placedFault {
	details := each(faults, func(fault strict.Fault) placedFault {
		placed := placedFault{Fault: fault, File: inputName(source.Path)}
		placed.Message, placed.Line, placed.Column = source.Locate(fault)
		return placed
	})
	located := details
	if last := len(details) - 1; last >= 0 && details[last].Rule == strict.RuleTooMany {
		located = details[:last]
	}
	slices.SortStableFunc(located, func(a, b placedFault) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	return details
}

const unchangedSuffix = "; nothing was changed"

func faultsInFiles(code api.Code, details []placedFault) *failure {
	listed := slices.DeleteFunc(slices.Clone(details), func(f placedFault) bool { return f.Rule == strict.RuleTooMany })
	faults := count(len(listed), "fault")
	if len(listed) < len(details) {
		faults = "more than " + faults
	}
	subject := listed[0].File + " has "
	if files := slices.Compact(each(listed, func(f placedFault) string { return f.File })); len(files) > 1 {
		subject = count(len(files), "file") + " have "
	}
	return &failure{Code: code, Message: subject + faults + unchangedSuffix, Details: details}
}

func asFailure(err error) *failure {
	if known, ok := errors.AsType[*failure](err); ok {
		return known
	}
	f := &failure{Code: codeFailed, Message: err.Error()}
	if classed, ok := errors.AsType[*api.Error](err); ok {
		f.Code = classed.Code
		f.Details = each(classed.Details, func(fault strict.Fault) placedFault { return placedFault{Fault: fault} })
	}
	return f
}

// report prints a command's error and returns its exit status.
func (a *app) report(ctx context.Context, err error) int {
	a.notes.endProgress()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	f := asFailure(err)
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		f = interrupted("interrupted; whatever control has accepted goes on")
	}
	if a.json {
		a.notes.document(map[string]*failure{"error": f})
		return cmp.Or(f.status, exitFailed)
	}
	for _, fault := range f.Details {
		if fault.Fault.String() == f.Message {
			f.Message = fault.String()
		} else if f.Code != api.Conflict {
			a.notes.say(plain, "%s", fault.String())
		}
	}
	// Later lines are indented, so that none can pass for a message of its own.
	lines := each(strings.Split(f.Message, "\n"), safeLine)
	a.notes.write(a.notes.paint(red, "zero:") + " " + joined("\n  ", lines...) + "\n")
	return cmp.Or(f.status, exitFailed)
}
