package mysqllock

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// In GBK, the last byte of 陈 swallows a backslash that follows it.
var awkwardTexts = []string{`{"name":"陈"}`, `陈's`, `陈\`, `?`}

func TestSessionSettings(t *testing.T) {
	t.Parallel()
	server := mysqlrig.Start(t, "--innodb-flush-log-at-trx-commit=0", "--general-log", "--log-output=TABLE")
	server.SQL(t, "CREATE USER app", "GRANT ALL ON dibs.* TO app") // init_connect spares root
	dsn, appURL := strings.Replace(server.DSN(), "root", "app", 1), strings.Replace(server.URL(), "root", "app", 1)

	for _, setting := range []string{"NAMES gbk", "CHARACTER SET sjis", "NAMES latin1"} {
		t.Run("G11_TheSameBytesComeBackWith "+setting, func(t *testing.T) {
			server.SQL(t, "SET GLOBAL init_connect = 'SET "+setting+"'")
			useEveryStatement(t, sqltest.OpenProbe(t, appURL+"?table="+sqltest.NewTable()))
			for _, params := range []string{"", usualDSN, scriptsDSN} {
				useEveryStatement(t, sqltest.Attach(t, New(openDB(t, dsn+params, sqltest.Direct), WithTable(sqltest.NewTable()))))
			}
		})
	}

	t.Run("NoResultIsPartOfAStatement", func(t *testing.T) {
		const secret = "4111-1111-1111-1111"
		for _, client := range []*dibs.Client{sqltest.Open(t, server.URL()), storesAt(server, "?interpolateParams=true")(t).Client(t)} {
			_, err := client.Once(t.Context(), "charge", time.Hour, func(context.Context) ([]byte, error) { return []byte(secret), nil })
			sqltest.Must(t, err)
		}
		statements := server.SQL(t, "SELECT argument FROM mysql.general_log WHERE command_type IN ('Query', 'Prepare')")
		for _, form := range []string{secret, hex.EncodeToString([]byte(secret)), base64.StdEncoding.EncodeToString([]byte("\x01" + secret))} {
			if strings.Contains(statements, form) {
				t.Errorf("a statement has the result as %s", form)
			}
		}
		if strings.Contains(server.SQL(t, "SELECT argument FROM mysql.general_log"), secret) {
			t.Error("the general log shows the result")
		}
	})
	server.SQL(t, "SET GLOBAL general_log = OFF")

	modes := []string{"", "ANSI", "TRADITIONAL,NO_BACKSLASH_ESCAPES,HIGH_NOT_PRECEDENCE,PAD_CHAR_TO_FULL_LENGTH,NO_UNSIGNED_SUBTRACTION,NO_AUTO_VALUE_ON_ZERO"}
	if server.MariaDB {
		modes = append(modes, "EMPTY_STRING_IS_NULL,STRICT_TRANS_TABLES", "EMPTY_STRING_IS_NULL", "ORACLE", "ORACLE,EMPTY_STRING_IS_NULL,TRADITIONAL",
			"SIMULTANEOUS_ASSIGNMENT,TIME_ROUND_FRACTIONAL,ONLY_FULL_GROUP_BY", "MSSQL,POSTGRESQL,DB2,MAXDB,MYSQL323,MYSQL40")
	}
	for _, mode := range modes {
		t.Run("G11_LocksWorkInTheMode "+mode, func(t *testing.T) {
			store := storesAt(server, "?sql_mode="+url.QueryEscape("'"+mode+"'"))(t)
			useEveryStatement(t, sqltest.Attach(t, store.Backend(t, sqltest.Direct)))

			store.Table = sqltest.NewTable() // made in the usual mode
			sqltest.Open(t, server.URL()+"?table="+store.Table)
			p := sqltest.Attach(t, New(openDB(t, server.DSN()+"?sql_mode="+url.QueryEscape("'"+mode+"'"), sqltest.Direct), WithTable(store.Table)))
			useEveryStatement(t, p)
			p.WantFinding("engine", driver.OK, "")
		})
	}
}

// useEveryStatement takes the fast paths and the transactions, with empty and awkward texts.
func useEveryStatement(t *testing.T, p *sqltest.Probe) {
	t.Helper()
	for _, text := range awkwardTexts {
		for _, label := range []string{text, ""} {
			claim := func(mode driver.Mode, granted bool) driver.Request {
				req := p.Request(text, mode)
				req.Owner = driver.Owner{Host: label, Label: label}
				p.Ask(req, granted)
				return req
			}
			p.Drop(claim(driver.Exclusive, true))
			wantHolders(t, p, text)

			queue := []driver.Request{claim(driver.Exclusive, true), claim(driver.Exclusive, false), claim(driver.Shared, false)}
			p.Ask(queue[2], false)
			recordAndForget(t, p, queue[0], "\x01"+text+"\xbf'\x00\xff")
			recordAndForget(t, p, queue[0], "\x01")
			for _, req := range queue {
				p.Ask(req, true)
				if renewal := p.Renew(t.Context(), []driver.Request{req})[0]; !renewal.Held {
					t.Fatalf("the renewal gave %+v", renewal)
				}
				wantHolders(t, p, text, req.Owner)
				req.InDoubt = req.Mode == driver.Shared
				p.Drop(req)
			}
			wantHolders(t, p, text)
		}
	}
}

func recordAndForget(t *testing.T, p *sqltest.Probe, holder driver.Request, value string) {
	t.Helper()
	if recorded, err := p.Record(t.Context(), holder, []byte(value), time.Hour); !recorded {
		t.Fatalf("%q was not recorded: %v", value, err)
	}
	if record, err := p.Recall(t.Context(), holder.Name); string(record.Value) != value {
		t.Fatalf("%q came back as %q, %v", value, record.Value, err)
	}
	if found, err := p.Forget(t.Context(), holder.Name); !found {
		t.Fatalf("%q was not forgotten: %v", value, err)
	}
}

func wantHolders(t *testing.T, p *sqltest.Probe, name string, want ...driver.Owner) {
	t.Helper()
	var got []driver.Owner
	for status, err := range p.List(t.Context(), "") {
		sqltest.Must(t, err)
		if status.Name != name {
			t.Fatalf("%q is listed, want %q", status.Name, name)
		}
		for _, holder := range status.Holders {
			got = append(got, holder.Owner)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%q is held by %+v, want %+v", name, got, want)
	}
}
