package pglock

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// site is a new database, in which the roles ann and bob each own a schema of their name.
type site struct {
	*testing.T
	server   *pgrig.Server
	database string
}

func (s site) sql(statements ...string) string {
	s.Helper()
	return s.server.SQL(s, `\connect `+s.database+"\n"+strings.Join(statements, ";\n"))
}

func (s site) url(role string) string {
	return "postgres://" + role + ":s3cret@" + s.server.Addr + "/" + s.database + "?"
}

// makeTablesAs makes them where the role's search path leads, as a client that looks for no others would.
func (s site) makeTablesAs(role string) {
	published, err := Schema()
	sqltest.Must(s.T, err)
	s.sql("SET ROLE "+role, published)
}

func (s site) wantTablesIn(schemas string) {
	s.Helper()
	if got := s.sql("SELECT string_agg(DISTINCT schemaname, ' ') FROM pg_tables WHERE tablename LIKE 'dibs%'"); got != schemas {
		s.Fatalf("the tables are in %q, want %q", got, schemas)
	}
}

// refusal returns the statements that the refusal of a role suggests.
func (s site) refusal(url string, kind error, text string) (grants string) {
	s.Helper()
	_, err := dibs.Open(s.Context(), url)
	sqltest.WantError(s.T, err, kind, text)
	_, grants, _ = strings.Cut(err.Error(), "GRANT")
	grants, _, _ = strings.Cut(grants, "; to keep")
	return "GRANT" + grants
}

func (s site) wantApart(urls ...string) {
	s.Helper()
	for _, url := range urls {
		sqltest.Hold(s.T, sqltest.Open(s.T, url), "apart", dibs.WithWait(0))
	}
}

var deployments = map[string]func(site){
	"G11_ASecondRoleIsRefusedUntilItFollowsTheCure": func(s site) {
		sqltest.Token(s.T, sqltest.Open(s.T, s.url("ann")), "n")
		grants := s.refusal(s.url("bob"), errors.ErrUnsupported, "table=ann.dibs_locks")
		s.refusal(s.url("postgres"), errors.ErrUnsupported, "table=ann.dibs_locks")
		_, err := storeAt(s.T, s.url("bob"), "dibs_locks", onPool).Client(s.T).TryAcquire(s.Context(), "n")
		sqltest.WantError(s.T, err, errors.ErrUnsupported, "two holders")
		s.sql(grants)
		sqltest.SameLocks(s.T, s.url("ann"), s.url("bob")+"table=ann.dibs_locks", s.url("bob")+"schema=ann")
		s.wantTablesIn("ann")
	},
	"G11_OfRolesThatBeginAtOnceOneIsRefused": func(s site) {
		for round := range 5 {
			var opened atomic.Int32
			sqltest.Together(s.T, 2, func(i int) error {
				client, err := dibs.Open(s.Context(), s.url([]string{"ann", "bob"}[i])+"table=race"+strconv.Itoa(round))
				if errors.Is(err, errors.ErrUnsupported) {
					return nil
				} else if err != nil {
					return err
				}
				opened.Add(1)
				return client.Close()
			})
			if opened.Load() != 1 {
				s.Fatalf("%d roles got in", opened.Load())
			}
		}
	},
	"G11_ARoleWithoutRightsOnPublicMakesNoTablesOfItsOwn": func(s site) {
		s.makeTablesAs("postgres")
		s.refusal(s.url("ann")+"search_path=ann,public", dibs.ErrUnavailable, "no rights")
		grants := s.refusal(s.url("ann"), dibs.ErrUnavailable, "no rights")
		s.sql("REVOKE ALL ON SCHEMA public FROM PUBLIC")
		s.refusal(s.url("ann"), errors.ErrUnsupported, `schema "public"`)
		s.sql(grants)
		sqltest.SameLocks(s.T, s.url("postgres"), s.url("ann"))
		s.wantTablesIn("public")
	},
	"G11_OfAnExistingSplitTheFirstGoesOn": func(s site) {
		s.makeTablesAs("bob")
		s.makeTablesAs("ann")
		sqltest.OpenProbe(s.T, s.url("bob")).WantFinding("schema", driver.Warning, `those in "ann"`)
		s.refusal(s.url("ann"), errors.ErrUnsupported, "to keep them apart, add table=ann.dibs_locks")
		s.wantApart(s.url("bob"), s.url("ann")+"table=ann.dibs_locks")
		s.makeTablesAs("postgres")
		s.refusal(s.url("bob"), errors.ErrUnsupported, "table=public.dibs_locks")
		s.wantApart(s.url("postgres"))
	},
	"StoresThatWereChosenStayApart": func(s site) {
		s.sql("CREATE SCHEMA tenant", "ALTER ROLE ann IN DATABASE "+s.database+" SET search_path = ann")
		s.wantApart(s.url("ann"), s.url("postgres")+"table=ops.dibs_locks", s.url("postgres")+"options=-csearch_path%3Dtenant",
			s.url("postgres"), s.url("bob")+"search_path=bob", s.url("postgres")+"schema=my-app")
		s.wantApart(s.url("bob") + "table=other")
		sqltest.SameLocks(s.T, s.url("postgres")+"table=tenant.dibs_locks", s.url("postgres")+"currentSchema=tenant,public",
			s.url("postgres")+"schema_search_path=tenant", s.url("postgres")+"schema=public&table=tenant.dibs_locks")
		sqltest.OpenProbe(s.T, s.url("postgres")+"schema=ops").WantFinding("schema", driver.OK, `in the schema "ops"`)
		s.wantTablesIn("ann bob my-app ops public tenant")
		s.refusal(s.url("bob")+"schema=nowhere", dibs.ErrUnavailable, `"nowhere" does not exist`)
	},
	"G11_AMissingTableIsMadeBesideTheOthers": func(s site) {
		s.makeTablesAs("postgres")
		s.sql("CREATE SCHEMA postgres", "DROP TABLE dibs_locks_claims")
		sqltest.HandOff(s.T, s.url("postgres"))
		s.wantTablesIn("public")
	},
	"G11_SupabasesWebRolesGetNoRights": func(s site) {
		s.sql("ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated")
		p := sqltest.OpenProbe(s.T, s.url("postgres"))
		if rights := s.sql("SELECT count(*) FROM information_schema.table_privileges WHERE grantee IN ('anon', 'authenticated')"); rights != "0" {
			s.Fatalf("they have %s rights", rights)
		}
		p.WantFinding("access", driver.OK, "")
		s.sql("GRANT DELETE ON dibs_locks_records TO anon")
		p.WantFinding("access", driver.Warning, "open to anon:")
		s.sql("ALTER TABLE dibs_locks_records ENABLE ROW LEVEL SECURITY", "GRANT ALL ON ALL TABLES IN SCHEMA public TO ann")
		p.WantFinding("access", driver.OK, "")
		sqltest.OpenProbe(s.T, s.url("ann")).WantFinding("access", driver.Warning, "row-level security")
	},
	"DiagnoseFindsAConvertedEncoding": func(s site) {
		sqltest.OpenProbe(s.T, s.url("ann")).WantFinding("encoding", driver.OK, "")
		sqltest.OpenProbe(s.T, s.url("ann")+"client_encoding=LATIN1").WantFinding("encoding", driver.Warning, "LATIN1")
	},
	"OtherClientsURLsLeadToTheSameLocks": otherClientsURLs,
	"ConnectingTakesAsLongAsTheURLAllows": func(s site) {
		sqltest.ConnectSlowly(s.T, s.server.DatabaseURL(s.database), s.server.Addr, "connect_timeout=60")
	},
	"ASilentHostDoesNotHideTheNext": func(s site) {
		silent := rig.NewProxy(s, s.server.Addr)
		silent.BlackHole()
		client := sqltest.Open(s.T, "postgres://postgres@"+silent.Addr+","+s.server.Addr+"/"+s.database)
		sqltest.Together(s.T, 4, func(i int) error { // on new connections too
			return client.Do(s.Context(), "n"+strconv.Itoa(i), sqltest.Nothing, dibs.WithShared())
		})
	},
}

func otherClientsURLs(s site) {
	own := s.url("postgres")
	rest := strings.TrimPrefix(own, "postgres")
	sqltest.SameLocks(s.T, own,
		"postgresql+psycopg"+rest+"prepare_threshold=0", "postgresql+asyncpg"+rest+"ssl=prefer", "pdo-pgsql"+rest+"serverVersion=15&charset=utf8",
		"postgis"+rest+"pool=5&encoding=unicode&prepared_statements=false&timeout=5000",
		own+"keepalives=1&keepalives_idle=30&gssencmode=disable&client_encoding=auto&sslcompression=0",
		own+"schema=public&pgbouncer=true&connection_limit=1&supa=pooler&ssl=false",
		"jdbc:postgresql"+rest+"ApplicationName=shop&currentSchema=public&targetServerType=primary&reWriteBatchedInserts=true&loginTimeout=20",
		fmt.Sprintf("postgresql://postgres@%s:%d/%s", url.PathEscape(s.server.Dir), s.server.Port, s.database),
		fmt.Sprintf("postgres://postgres@db.invalid:%d/%s?hostaddr=127.0.0.1", s.server.Port, s.database),
		fmt.Sprintf("postgresql+psycopg2://postgres@/%s?host=%s&host=%s", s.database, s.server.Addr, rig.Addr(rig.FreePort(s))),
	)
	sqltest.Refuse(s.T, dibs.ErrInvalid, map[string]string{
		"postgresql+psycopq" + rest:           "unknown URL scheme",
		own + "keepalive=1":                   `"keepalive"`,
		own + "gssencmode=require":            "gssencmode cannot be honoured",
		own + "sslcrl=revoked.pem":            "sslcrl cannot be honoured",
		own + "sslfactory=com.example.Pinned": "sslfactory cannot be honoured",
		own + "sslaccept=maybe":               "sslaccept",
		own + "schema=a%22b":                  "schema name",
		own + "search_path=a&currentSchema=b": "contradicts",
		own + "connect_timeout=soon":          "connect_timeout",
	})
}

func TestDeployments(t *testing.T) {
	t.Parallel()
	server := pgrig.Start(t, "fsync=off")
	server.SQL(t, "CREATE ROLE ann LOGIN PASSWORD 's3cret'", "CREATE ROLE bob LOGIN PASSWORD 's3cret'", "CREATE ROLE anon", "CREATE ROLE authenticated")
	for name, test := range deployments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := site{t, server, server.NewDatabase(t)}
			s.sql("CREATE SCHEMA AUTHORIZATION ann", "CREATE SCHEMA AUTHORIZATION bob")
			test(s)
		})
	}
}
