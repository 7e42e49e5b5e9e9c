package trace

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// match is the result of a test. That of several together is the least.
type match int

const (
	no match = iota
	maybe
	yes
)

func matchIf(holds bool) match {
	if holds {
		return yes
	}
	return no
}

func (m match) invertedIf(invert bool) match {
	if invert {
		return yes - m
	}
	return m
}

// registers holds the known bytes of a rule's registers, by offset.
type registers map[int]byte

func offsetOf(register uint32) int {
	if register >= unix.NFT_REG32_00 {
		return int(register-unix.NFT_REG32_00) * unix.NFT_REG32_SIZE
	}
	return int(register-unix.NFT_REG_1) * unix.NFT_REG_SIZE
}

// store pads a value with zeros, as the kernel does. A nil one is unknown.
func (r registers) store(register uint32, value []byte) {
	start := offsetOf(register)
	maps.DeleteFunc(r, func(offset int, _ byte) bool { return offset >= start })
	for i, b := range slices.Concat(value, make([]byte, -len(value)&3)) {
		r[start+i] = b
	}
}

// storePayload keeps what is known of a load, which may span several fields.
func (r registers) storePayload(e *expr.Payload, header map[int]byte) {
	r.store(e.DestRegister, make([]byte, e.Len))
	for i := range int(e.Len) {
		delete(r, offsetOf(e.DestRegister)+i)
		if b, known := header[int(e.Offset)+i]; known {
			r[offsetOf(e.DestRegister)+i] = b
		}
	}
}

// differs reports whether a known byte rules a value out.
func (r registers) differs(register uint32, value []byte) bool {
	for i, b := range value {
		if has, known := r[offsetOf(register)+i]; known && has != b {
			return true
		}
	}
	return false
}

// load gives nil unless every byte is known.
func (r registers) load(register uint32, length int) (value []byte) {
	for i := range length {
		b, known := r[offsetOf(register)+i]
		if !known {
			return nil
		}
		value = append(value, b)
	}
	return value
}

// rule gives a rule's verdict, and whether the packet gets to it.
func (w walk) rule(expressions []expr.Any) (expr.Verdict, match, error) {
	r, matches := registers{}, yes
	for _, expression := range expressions {
		result := yes
		switch e := expression.(type) {
		case *expr.Verdict:
			return *e, matches, nil
		case *expr.Reject:
			return expr.Verdict{Kind: expr.VerdictDrop}, matches, nil
		case *expr.Queue:
			return expr.Verdict{Kind: expr.VerdictQueue}, matches, nil
		case *expr.Target:
			if kind, ends := targetVerdicts[e.Name]; ends {
				return expr.Verdict{Kind: kind}, matches, nil
			}
		case *expr.Lookup:
			element, found, err := w.lookUp(e, r)
			if err != nil || e.IsDestRegSet && e.DestRegister == unix.NFT_REG_VERDICT {
				return verdictOf(element), min(matches, found), err
			}
			result = found.invertedIf(e.Invert)
			clear(r)
		case *expr.Meta:
			r.store(e.Register, w.packet.meta(e.Key))
		case *expr.Ct:
			r.store(e.Register, w.packet.conntrack(e.Key))
		case *expr.Payload:
			r.storePayload(e, w.packet.header(e.Base))
		case *expr.Bitwise:
			r.store(e.DestRegister, bitwise(r.load(e.SourceRegister, int(e.Len)), e))
		case *expr.Cmp:
			result = compare(r.load(e.Register, len(e.Data)), e.Op, e.Data)
			if e.Op == expr.CmpOpEq && r.differs(e.Register, e.Data) {
				result = no
			}
			if e.Op == expr.CmpOpEq { // the library leaves out loads that it cannot read, so what the next test sees is unknown
				clear(r)
			}
		case *expr.Range:
			value := r.load(e.Register, len(e.FromData))
			result = min(compare(value, expr.CmpOpGte, e.FromData),
				compare(value, expr.CmpOpLte, e.ToData)).invertedIf(e.Op == expr.CmpOpNeq)
		case *expr.Match:
			result = w.packet.matchExtension(e)
		case *expr.Counter, *expr.Log:
		default:
			result = maybe
			clear(r)
		}
		matches = min(matches, result)
		if matches == no {
			break
		}
	}
	return expr.Verdict{}, no, nil
}

func bitwise(value []byte, e *expr.Bitwise) []byte {
	if len(e.Mask) != len(value) || len(e.Xor) != len(value) {
		return nil
	}
	for i := range value {
		value[i] = value[i]&e.Mask[i] ^ e.Xor[i]
	}
	return value
}

func compare(value []byte, op expr.CmpOp, with []byte) match {
	if value == nil {
		return maybe
	}
	order := bytes.Compare(value, with)
	return matchIf(map[expr.CmpOp]bool{
		expr.CmpOpEq: order == 0, expr.CmpOpNeq: order != 0,
		expr.CmpOpLt: order < 0, expr.CmpOpLte: order <= 0, expr.CmpOpGt: order > 0, expr.CmpOpGte: order >= 0,
	}[op])
}

// lookUp gives the element that has the key in the registers, if that is known.
func (w walk) lookUp(e *expr.Lookup, r registers) (*nftables.SetElement, match, error) {
	if r.load(e.SourceRegister, 1) == nil { // which spares reading long lists of addresses
		return nil, maybe, nil
	}
	set := nameIn(w.table, e.SetName)
	if _, read := w.sets[set]; !read {
		elements, err := w.conn.GetSetElements(&nftables.Set{Table: w.table, Name: e.SetName})
		if err != nil {
			return nil, no, err
		}
		w.sets[set] = elements
	}
	// In a set of intervals, the nearest element at or below the key says whether one has started or ended.
	var nearest *nftables.SetElement
	intervals, exact := false, false
	for _, element := range w.sets[set] {
		key := r.load(e.SourceRegister, len(element.Key))
		if key == nil || element.KeyEnd != nil {
			return nil, maybe, nil
		}
		intervals = intervals || element.IntervalEnd
		if bytes.Compare(element.Key, key) > 0 {
			continue
		}
		if nearest == nil || bytes.Compare(element.Key, nearest.Key) > 0 || bytes.Equal(element.Key, nearest.Key) && nearest.IntervalEnd {
			nearest, exact = &element, bytes.Equal(element.Key, key)
		}
	}
	return nearest, matchIf(nearest != nil && !nearest.IntervalEnd && (exact || intervals)), nil
}

// verdictOf reads the value of a verdict map's element. An unknown element may accept.
func verdictOf(element *nftables.SetElement) expr.Verdict {
	verdict := expr.Verdict{Kind: expr.VerdictAccept}
	if element == nil {
		return verdict
	}
	attributes, err := netlink.NewAttributeDecoder(element.Val)
	for err == nil && attributes.Next() {
		attributes.ByteOrder = binary.BigEndian
		switch attributes.Type() {
		case unix.NFTA_VERDICT_CODE:
			verdict.Kind = expr.VerdictKind(attributes.Int32())
		case unix.NFTA_VERDICT_CHAIN:
			verdict.Chain = attributes.String()
		}
	}
	return verdict
}
