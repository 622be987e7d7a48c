package guards

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/dibs/dibs/guard/sqlguard"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
)

// forcedCharacterSet has the server read statements in GBK, where the last byte of 陈
// swallows the backslash with which a driver escapes the next character.
func forcedCharacterSet(t *testing.T, server *mysqlrig.Server) {
	name := server.NewDatabase(t)
	server.SQL(t, "CREATE USER gbk", "GRANT ALL ON "+name+".* TO gbk", "SET GLOBAL init_connect = 'SET NAMES gbk'") // it spares root
	plain := &database{DB: source{"mysql", server.DatabaseDSN(name), sqlguard.MySQL}.open(t)}
	forced := source{"mysql", strings.Replace(server.DatabaseDSN(name), "root", "gbk", 1) + "?interpolateParams=true", sqlguard.MySQL}.open(t)
	plain.must(t, "CREATE TABLE notes (id VARBINARY(20) PRIMARY KEY, note BLOB, version BIGINT NOT NULL)")
	later, err := sqlguard.New(t.Context(), plain.DB, sqlguard.MySQL)
	check(t, err)
	earlier, err := sqlguard.New(t.Context(), forced, sqlguard.MySQL)
	check(t, err)

	for _, text := range []string{`"陈"`, `陈's`} {
		_, err = later.Stamp(t.Context(), text, 2)
		check(t, err)
		_, err = earlier.Stamp(t.Context(), text, 1)
		wantErr(t, err, sqlguard.ErrStale)

		_, err = plain.Exec("INSERT INTO notes VALUES (?, NULL, 0)", text)
		check(t, err)
		var note []byte
		notes := sqlguard.Table{Dialect: sqlguard.MySQL, Name: "notes", Key: "id", Version: "version"}
		wantErr(t, notes.Update(t.Context(), forced, text, sqlguard.Columns{"note": &note}, func(*sql.Tx) error {
			note = []byte(text)
			return nil
		}), nil)
	}
	plain.want(t, "SELECT COUNT(*) FROM notes WHERE note = id", 2)
}
