package systemd

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
)

// LogToJournal gives each record its priority and its attributes as ZERO_ fields, if standard error goes to the journal.
func LogToJournal(identifier string) {
	if direct, _ := journal.StderrIsJournalStream(); direct {
		slog.SetDefault(slog.New(journalHandler{identifier: identifier}))
	}
}

type journalHandler struct {
	identifier string
	group      string
	attributes []slog.Attr
}

func (journalHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}

func (h journalHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	h.attributes = slices.Clip(h.attributes)
	for _, attribute := range attributes {
		h.attributes = append(h.attributes, slog.Attr{Key: h.group + attribute.Key, Value: attribute.Value})
	}
	return h
}

func (h journalHandler) WithGroup(name string) slog.Handler {
	h.group += name + "_"
	return h
}

func (h journalHandler) Handle(_ context.Context, record slog.Record) error {
	message, fields := record.Message, map[string]string{"SYSLOG_IDENTIFIER": h.identifier}
	add := func(key string, value slog.Value) {
		text := value.Resolve().String()
		message += fmt.Sprintf(" %s=%q", key, text)
		fields[fieldName(key)] = text
	}
	for _, attribute := range h.attributes {
		add(attribute.Key, attribute.Value)
	}
	record.Attrs(func(attribute slog.Attr) bool {
		add(h.group+attribute.Key, attribute.Value)
		return true
	})
	priority := journal.PriInfo
	if record.Level >= slog.LevelError {
		priority = journal.PriErr
	} else if record.Level >= slog.LevelWarn {
		priority = journal.PriWarning
	}
	if journal.Send(message, priority, fields) != nil {
		fmt.Fprintln(os.Stderr, message)
	}
	return nil
}

func fieldName(key string) string {
	return "ZERO_" + strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
}
