package driver

import (
	"context"
	"errors"
	"strings"
	"testing"
)

func init() {
	Register(func(_ context.Context, url string, _ Listener, _ OpenOptions) (Driver, error) {
		return nil, errors.New("opened <" + url + ">")
	}, "mysql", "sqlite")
	Alias("mysql", "mysql2", "pdo_mysql")
}

func TestOpenReadsTheScheme(t *testing.T) {
	for url, want := range map[string]string{
		"  MySQL://u:p@h/db\n":      "<mysql://u:p@h/db>",
		"mysql2://u:p@h/db":         "<mysql://u:p@h/db>",
		"pdo_mysql://h":             "<mysql://h>",
		"JDBC:mysql2://h":           "<mysql://h>",
		"jdbc:sqlite:a:b.db":        "<sqlite:a:b.db>",
		"mysql2+typo://:hunter2@h":  `unknown URL scheme "mysql2+typo"`,
		"valkey://:hunter2@h":       "backend/redislock",
		"postgresql+psycopg://h":    "backend/pglock",
		`"mysql://u:hunter2@h"`:     "remove the quotes",
		`'u:hunter2@tcp(h)/db'`:     "remove the quotes",
		"u:hunter2@tcp(h:3306)/db":  "MySQL driver DSN",
		"hunter2:hunter2@localhost": "no scheme",
	} {
		if _, err := Open(t.Context(), url, nil, OpenOptions{}); !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v, want %s", url, err, want)
		}
	}
}
