// Package patroni runs Patroni and PostgreSQL with quorate as their store of leadership.
package patroni

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

const (
	inRecovery = "SELECT pg_is_in_recovery()"
	allNotes   = "SELECT string_agg(note, ',' ORDER BY note) FROM notes"
)

func TestFailover(t *testing.T) {
	for name, api := range map[string]string{"gateway": "etcd3", "v2": "etcd"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := framework.StartCluster(t, framework.Config{})
			first, second := newDatabase(t, "first", api, cluster), newDatabase(t, "second", api, cluster)
			first.start()
			first.waitFor("CREATE TABLE notes AS SELECT 'a' AS note", "SELECT 1")
			second.start()
			second.waitFor(allNotes, "a")

			// A setting passes through the store to both, with its leader gone, and no role changes.
			leader := cluster.Leader()
			leader.Kill()
			cluster.Leader()
			second.patronictl("edit-config", "--force", "--pg=work_mem=7MB")
			first.waitFor("SHOW work_mem", "7MB")
			second.waitFor("SHOW work_mem", "7MB")
			leader.Start()
			first.waitFor("INSERT INTO notes VALUES ('b')", "INSERT 0 1")
			second.waitFor(allNotes, "a,b")
			require.NotContains(t, first.patroni.Log(), "demot")

			first.crash()
			second.waitFor("INSERT INTO notes VALUES ('c')", "INSERT 0 1")
			first.start()
			first.waitFor(allNotes, "a,b,c")
			first.waitFor(inRecovery, "t")

			first.patroni.WaitForLog("following a leader (second)")
			first.patronictl("switchover", "--force", "--candidate=first")
			first.waitFor("INSERT INTO notes VALUES ('d')", "INSERT 0 1")
			second.waitFor(allNotes, "a,b,c,d")
			cluster.RequireSameHistory()
		})
	}
}
