package nft

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The kernel sends one address one "unreachable" a second, so a pod's further refused datagrams would
// time out. Its limit is for all addresses or none: Zero lifts it, and the table keeps it for addresses outside the cluster.
const (
	rateMaskFile        = "/proc/sys/net/ipv4/icmp_ratemask"
	rateLimitFile       = "/proc/sys/net/ipv4/icmp_ratelimit"
	rateMarker          = "icmp-was-limited"
	setICMPRate         = "icmp_rate"
	unreachableType     = 3
	unreachableBit      = 1 << unreachableType
	fragmentationNeeded = 4
)

func readNumber(path string) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(bytes.TrimSpace(text)))
}

// hasRateLimit reports whether the machine has such a limit, or had one before Zero.
func hasRateLimit(runDir string) (bool, error) {
	mask, maskErr := readNumber(rateMaskFile)
	limit, limitErr := readNumber(rateLimitFile)
	if err := errors.Join(maskErr, limitErr); err != nil {
		return false, err
	}
	return sinceBoot(filepath.Join(runDir, rateMarker), mask&unreachableBit != 0 && limit != 0)
}

// setRateLimit turns the kernel's limit on or off, if it has been claimed.
func setRateLimit(runDir string, on bool) error {
	marker := filepath.Join(runDir, rateMarker)
	if _, err := os.Stat(marker); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	mask, err := readNumber(rateMaskFile)
	if err != nil {
		return err
	}
	mask &^= unreachableBit
	if on {
		mask |= unreachableBit
	}
	if err := os.WriteFile(rateMaskFile, []byte(strconv.Itoa(mask)), 0); err != nil || !on {
		return err
	}
	return os.Remove(marker)
}

func (b builder) rateLimit(config Config) {
	rule := b.chain("limit_icmp")
	rule(destination(first), update(setICMPRate, &expr.Limit{Rate: 1, Unit: expr.LimitTimeSecond, Burst: 6}), accept)
	rule(drop)

	kind, code := payload(expr.PayloadBaseTransportHeader, 0, 1), payload(expr.PayloadBaseTransportHeader, 1, 1)
	b.hook("unreachable", nftables.ChainTypeFilter, nftables.ChainHookOutput, -10)(
		protocol.is(unix.IPPROTO_ICMP), kind.is(unreachableType), code.isNot(fragmentationNeeded),
		not(destination.within(config.Ranges.Pods)), not(toSelf), goTo("limit_icmp"))
}
