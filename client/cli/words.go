package cli

import "github.com/zero/zero/client/wording"

// These are short names for what nearly every verb uses.

type style = wording.Tone

const (
	plain  = wording.Plain
	bold   = wording.Heading
	faint  = wording.Faint
	red    = wording.Bad
	green  = wording.Good
	yellow = wording.Warning
)

var (
	address      = wording.Address
	ago          = wording.Ago
	byteSize     = wording.ByteSize
	count        = wording.Count
	expiry       = wording.Expiry
	fromNow      = wording.FromNow
	joined       = wording.Joined
	kindName     = wording.KindName
	mebibytes    = wording.Mebibytes
	prefixed     = wording.Prefixed
	relativeTime = wording.RelativeTime
	safeLine     = wording.SafeLine
	safeOutput   = wording.SafeOutput
	someOf       = wording.SomeOf
	span         = wording.Span
	stateStyle   = wording.StateTone
	timestamp    = wording.Timestamp
	withOutput   = wording.WithOutput
)

func each[T, U any](items []T, convert func(T) U) []U { return wording.Each(items, convert) }
