package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// unsupported lists libpq's parameters that pgx lacks and would send to the server, each with the values that ask for nothing.
var unsupported = map[string][]string{
	"gssencmode": {"disable", "prefer"}, "gssdelegation": {"0"}, "gsslib": nil, "hostaddr": nil, "requirepeer": nil,
	"sslcompression": {"0"}, "sslcrl": nil, "sslcrldir": nil, "ssl_max_protocol_version": nil, "tcp_user_timeout": {"0"},
	"ssl_min_protocol_version": {"TLSv1", "TLSv1.1", "TLSv1.2"}, // Go's least is 1.2
	"load_balance_hosts":       {"disable", "random"},           // only the primary will do, in any order
}

// parseURL reads a postgres:// URL as libpq does, or names the parameter that it cannot honour.
func parseURL(url string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(url)
	if scheme, _, _ := strings.Cut(url, "://"); err != nil || scheme != "postgres" && scheme != "postgresql" {
		return nil, errors.New("the store must be a URL such as postgres://zero@db.example.com/zero?sslmode=verify-full, " +
			"and any file that it names must be readable")
	}
	params := config.RuntimeParams
	for _, name := range slices.Sorted(maps.Keys(unsupported)) {
		if value := take(params, name); value != "" && !slices.Contains(unsupported[name], value) {
			return nil, fmt.Errorf("control cannot honour the parameter %s of the store's URL; remove it", name)
		}
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, lease)
	dialer, err := takeKeepalives(params)
	if err != nil {
		return nil, err
	}
	dialer.Timeout = config.ConnectTimeout
	config.DialFunc = dialer.DialContext
	params["application_name"] = cmp.Or(params["application_name"], take(params, "fallback_application_name"), "zero")
	if path := take(params, "search_path"); path != "" { // PgBouncer refuses it at start-up
		config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
			return conn.ExecParams(ctx, `SELECT set_config('search_path', $1, false)`, [][]byte{[]byte(path)}, nil, nil, nil).Read().Err
		}
	}
	if config.ValidateConnect == nil { // of several hosts, take the primary
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return config, nil
}

func take(params map[string]string, name string) string {
	value := params[name]
	delete(params, name)
	return value
}

func takeKeepalives(params map[string]string) (*net.Dialer, error) {
	numbers := map[string]int{"keepalives": 1, "keepalives_idle": 0, "keepalives_interval": 0, "keepalives_count": 0}
	for name, standard := range numbers {
		number, err := strconv.ParseUint(cmp.Or(take(params, name), strconv.Itoa(standard)), 10, 15)
		if err != nil {
			return nil, fmt.Errorf("the parameter %s of the store's URL must be a number from 0 to 32767", name)
		}
		numbers[name] = int(number)
	}
	if numbers["keepalives"] == 0 {
		return &net.Dialer{KeepAlive: -1}, nil
	}
	return &net.Dialer{KeepAliveConfig: net.KeepAliveConfig{
		Enable: true, Idle: time.Duration(numbers["keepalives_idle"]) * time.Second,
		Interval: time.Duration(numbers["keepalives_interval"]) * time.Second, Count: numbers["keepalives_count"],
	}}, nil
}
