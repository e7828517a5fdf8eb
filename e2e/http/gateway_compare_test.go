package http

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"quorate/e2e/framework"
)

// Each line is a route and a body. YQ== is "a", Yg== is "b", and AA== is a zero byte.
const gatewayScript = `
kv/put {"key":"YQ==","value":"+/8="}
kv/put {"key":"YQ==","value":"YQ==","prevKv":true,"unknown":{"x":[1]}}
kv/put {"value":"YQ=="}
kv/put {"key":"Yg==","lease":"5"}
lease/grant {"ID":5,"TTL":"600"}
lease/grant {"ID":"5","TTL":600}
kv/put {"key":"Yg==","lease":5}
lease/keepalive {"ID":"5"}
lease/keepalive {"ID":"6"}
lease/timetolive {"ID":"6"}
kv/lease/timetolive {"ID":"6","keys":true}
lease/leases {}
kv/lease/leases
kv/range {"key":"AA==","range_end":"AA==","sort_order":"DESCEND","sortTarget":3}
kv/range {"key":"AA==","rangeEnd":"AA==","limit":1}
kv/range {"key":"YQ==","count_only":true,"revision":null}
kv/range {"key":"YQ==","revision":"99"}
kv/txn {"compare":[{"key":"YQ==","target":"VERSION","result":"GREATER","version":"1"}],"success":[{"requestRange":{"key":"YQ=="}},{"request_txn":{"success":[{"request_put":{"key":"Yw=="}}]}}]}
kv/txn {"compare":[{"key":"YQ==","target":"CREATE","create_revision":0}],"failure":[{"request_delete_range":{"key":"Yw==","prev_kv":true}}]}
kv/txn {"success":[{"request_put":{"key":"YQ=="}},{"request_put":{"key":"YQ=="}}]}
watch {"create_request":{"key":"YQ==","watch_id":"7","filters":["NODELETE"]}}
kv/deleterange {"key":"YQ==","prev_kv":true}
kv/compaction {"revision":3,"physical":true}
kv/compaction {"revision":3}
lock/lock {"name":"bA==","lease":"5"}
lock/unlock {"key":"bC81"}
election/leader {"name":"ZQ=="}
election/campaign {"name":"ZQ==","lease":"5","value":"YQ=="}
election/leader {"name":"ZQ=="}
election/observe {"name":"ZQ=="}
election/proclaim {"leader":{"name":"ZQ==","key":"ZS81","rev":"10","lease":"5"},"value":"Yg=="}
election/resign {"leader":{"name":"ZQ==","key":"ZS81","rev":"10","lease":"5"}}
kv/lease/revoke {"ID":"5"}
lease/revoke {"ID":"5"}
cluster/member/remove {"ID":"1"}
cluster/member/update {"ID":"1","peerURLs":["http://127.0.0.1:1"]}
cluster/member/promote {"ID":"1"}
cluster/member/add {"peerURLs":["nowhere"]}
maintenance/transfer-leadership {"targetID":"1"}
auth/enable {}
auth/authenticate {"name":"u","password":"p"}
auth/role/add {"name":"r"}
auth/role/grant {"name":"r","perm":{"permType":"READWRITE","key":"YQ==","range_end":"Yg=="}}
auth/role/get {"role":"r"}
auth/role/list {}
auth/user/add {"name":"u","password":"p"}
auth/user/add {"name":"v","options":{"no_password":true}}
auth/user/changepw {"name":"u","password":"q"}
auth/user/grant {"user":"u","role":"r"}
auth/user/get {"name":"u"}
auth/user/list {}
auth/user/revoke {"name":"u","role":"r"}
auth/user/delete {"name":"u"}
auth/role/revoke {"role":"r","key":"YQ==","range_end":"Yg=="}
auth/role/delete {"role":"r"}
auth/disable {}
`

func TestGatewayRepliesEqualEtcds(t *testing.T) {
	t.Parallel()
	etcd := framework.StartSingle(t, framework.Etcd(t), "--bcrypt-cost=4").Endpoints()
	quorate := framework.StartSingle(t, framework.Quorate(t), "--bcrypt-cost=4").Endpoints()
	for line := range strings.Lines(strings.TrimSpace(gatewayScript)) {
		route, body, _ := strings.Cut(strings.TrimSpace(line), " ")
		r := request{"POST", "/v3/" + route, body}
		want, got := r.to(etcd), r.to(quorate)
		// Only etcd 3.5 and earlier repeat the message as "error".
		if _, repeats := want.Body["error"]; !repeats {
			delete(got.Body, "error")
		}
		// etcd 3.4 gave FailedPrecondition another status than later releases do.
		if want.Status == 412 {
			want.Status = 400
		}
		visit([]any{want.Body, got.Body}, func(header object) {
			for _, name := range []string{"cluster_id", "member_id", "raft_term"} {
				if _, ok := header[name].(string); ok {
					header[name] = "its own"
				}
			}
		})
		assert.Equal(t, want, got, line)
	}
}
