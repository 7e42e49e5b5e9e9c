package addresses

import (
	"net/netip"
	"strings"
	"testing"
)

func TestWhatIsPublic(t *testing.T) {
	for want, texts := range map[bool]string{
		true: "203.0.113.7 198.17.255.255 198.20.0.0 100.128.0.0 172.32.0.0 223.255.255.255 2001:db8::7 ::ffff:203.0.113.7",
		false: "0.1.2.3 10.1.2.3 100.64.0.1 127.0.0.1 168.63.129.16 169.254.7.7 172.31.0.1 192.0.0.8 192.168.0.1 198.18.0.1 " +
			"224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::ffff:198.18.0.1 64:ff9b::a00:1 2001::1 2002:a00:1:: fd00::1 fe80::1%eth0 ff02::1",
	} {
		for text := range strings.FieldsSeq(texts) {
			if IsPublic(netip.MustParseAddr(text)) != want {
				t.Errorf("%s: public should be %v", text, want)
			}
		}
	}
	if IsPublic(netip.Addr{}) {
		t.Error("the zero address is public")
	}
}
