package mysqllock

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func TestDeployments(t *testing.T) {
	t.Parallel()
	server := mysqlrig.Start(t)
	for name, test := range map[string]func(*testing.T){
		"OtherClientsURLsLeadToTheSameLocks":  func(t *testing.T) { testOtherClientsURLs(t, server) },
		"ConnectingTakesAsLongAsTheURLAllows": func(t *testing.T) { sqltest.ConnectSlowly(t, server.URL(), server.Addr, "timeout=60s") },
		"OneServerIsNoCluster":                func(t *testing.T) { sqltest.OpenProbe(t, server.URL()).WantFinding("cluster", driver.OK, "") },
		"G1_TheApplicationsUSEMakesNoSecondSetOfTables": func(t *testing.T) {
			db := openDB(t, server.DSN(), sqltest.Direct)
			db.SetMaxOpenConns(1)
			p := sqltest.Attach(t, New(db, WithTable("used")))
			p.Claim("n", driver.Exclusive, true)
			_, err := db.Exec("USE " + server.NewDatabase(t))
			sqltest.Must(t, err)
			p.Claim("n", driver.Exclusive, false)
		},
		"TheStoredMarkOfAnotherServerIsRead": func(t *testing.T) {
			sample, err := os.ReadFile("testdata/mark1.txt")
			sqltest.Must(t, err)
			marked := server.URL() + "?recovery=1h&table=marked"
			wantRecovery(t, sqltest.OpenProbe(t, marked), false)
			server.SQL(t, "UPDATE dibs.marked_records SET value = '"+strings.TrimSuffix(string(sample), "\n")+"'")
			wantRecovery(t, sqltest.OpenProbe(t, marked), true)
		},
		"TheTablesDatabaseIsMadeButNotTheURLs": func(t *testing.T) {
			sqltest.HandOff(t, server.URL()+"?table=ops.locks")
			server.SQL(t, "CREATE USER shop", "GRANT ALL ON dibs.* TO shop")
			sqltest.Refuse(t, dibs.ErrUnavailable, map[string]string{
				"mysql://shop@" + server.Addr + "/dibs?table=other.locks": `no database "other"`,
				server.DatabaseURL("typo"):                                "Unknown database",
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func testOtherClientsURLs(t *testing.T, server *mysqlrig.Server) {
	own := server.URL() + "?"
	rest := strings.TrimPrefix(own, "mysql")
	sqltest.SameLocks(t, own,
		"mysql2"+rest+"pool=5&encoding=utf8mb4&reconnect=true&timeout=5000", "trilogy"+rest+"ssl_mode=disabled",
		"mysql+pymysql"+rest+"connect_timeout=10&init_command=SET+sql_mode%3D''", "pdo-mysql"+rest+"serverVersion=mariadb-10.11.2",
		own+"timeout=5s&readTimeout=1s&allowNativePasswords=true&time_zone=%27%2B00%3A00%27",
		own+"connectionLimit=5&connectTimeout=10000&ssl=false&dateStrings=true", own+"connection_limit=1&pool_timeout=0&schema=dibs",
		"jdbc:mariadb"+rest+"autoReconnect=true&zeroDateTimeBehavior=convertToNull&useSSL=false&verifyServerCertificate=false",
		fmt.Sprintf("mysql:///?host=127.0.0.1&port=%d&username=root&database=dibs", server.Port),
		"mysql://root@unix("+server.Socket+")/dibs", "mysql://root@"+url.PathEscape(server.Socket)+"/dibs",
		"mysql+mysqldb://root@/dibs?unix_socket="+server.Socket,
	)
	refusals := map[string]string{own + "sslaccept=strict": "TLS", own + "requireSSL=true": "TLS"}
	if !server.MariaDB { // it has a certificate of its own making
		refusals = map[string]string{own + "sslaccept=strict": "certificate"}
	}
	sqltest.Refuse(t, dibs.ErrUnavailable, refusals)
	sqltest.Refuse(t, dibs.ErrInvalid, map[string]string{
		own + "timeuot=5s":             `"timeuot"`,
		own + "timeout=soon":           "timeout",
		own + "recovery=15":            "recovery must be a duration",
		own + "recovery=-1s":           "recovery is -1s",
		own + "database=other":         "keep one",
		own + "init_command=USE+other": `"init_command"`,
		own + "ssl=Amazon+RDS":         "tls_ca",
		own + `ssl={"ca":"s3cret"}`:    "tls_ca",
		own + "sslidentity=client.p12": "sslidentity cannot be honoured",
		own + "tls=off&ssl=true":       "tls=off",

		own + "sslaccept=strict&skip_verify=on": "keep one",
	})
}

func TestDiagnoseFindsAGaleraNode(t *testing.T) {
	t.Parallel()
	node := mysqlrig.StartGalera(t)
	sqltest.OpenProbe(t, node.URL()).WantFinding("cluster", driver.Warning, "several nodes")
}

func TestTiDBAndMultiPrimaryGroupsAreKnownByTheirVariables(t *testing.T) {
	for want, variables := range map[string]map[string]string{
		"not tested":          {"version": "8.0.11-TiDB-v8.5.0", "tidb_txn_mode": "pessimistic"},
		"without pessimistic": {"version": "8.0.11-TiDB-v8.5.0", "tidb_txn_mode": ""},
		"several nodes":       {"version": "8.4.0", "group_replication_single_primary_mode": "OFF"},
	} {
		if finding := judgeCluster(variables); finding.Verdict != driver.Warning || !strings.Contains(finding.Detail, want) {
			t.Errorf("%v gives %+v", variables, finding)
		}
	}
}
