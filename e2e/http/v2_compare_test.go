package http

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

const defaultRequests = 600

// V2_SEED and V2_REQUESTS choose another or a longer run.
func TestV2RepliesEqualEtcds(t *testing.T) {
	t.Parallel()
	// Not from ETCD_BIN_DIR: etcd 3.6 and later have no v2 API.
	etcd := framework.StartSingle(t, framework.Program(t, "etcd"), "--enable-v2=true").Endpoints()
	quorate := framework.StartSingle(t, framework.Quorate(t)).Endpoints()
	list := request{"GET", "/v2/keys/?recursive=true&sorted=true", ""}
	// Every change moves both indexes by one, so once they are equal they stay so.
	for list.to(quorate).Index != list.to(etcd).Index {
		request{"POST", "/v3/kv/put", `{"key":"YQ=="}`}.to(quorate)
	}
	watches := []string{"/?recursive=true&", "/a?recursive=true&", "/a/_h?", "/a/a-?"}
	var heard [][2]<-chan object
	for _, watch := range watches {
		heard = append(heard, [2]<-chan object{listen(etcd, watch), listen(quorate, watch)})
	}

	seed, index := setting(t, "V2_SEED", 1), 0
	random := rand.New(rand.NewSource(int64(seed)))
	outcomes := map[any]bool{}
	compare := func(step int, r request) {
		want, got := r.to(etcd), r.to(quorate)
		visit([]any{want.Body, got.Body}, blurTime)
		require.Equal(t, want, got, "seed %d, request %d: %v", seed, step, r)
		reported, _ := strconv.Atoi(want.Index)
		index = max(index, reported)
		outcomes[want.Body["action"]], outcomes[want.Body["errorCode"]] = true, true
	}
	for step := range setting(t, "V2_REQUESTS", defaultRequests) {
		compare(step, randomRequest(random, index))
	}
	compare(-1, list)
	for _, outcome := range []any{"get", "set", "create", "update", "compareAndSwap", "delete", "compareAndDelete", 100., 101., 102., 104., 105., 107., 108., 209.} {
		require.True(t, outcomes[outcome], "no request led to %v", outcome)
	}

	// The same last event for every watch.
	compare(-2, request{"DELETE", "/v2/keys/a?recursive=true", ""})
	compare(-3, request{"PUT", "/v2/keys/a/_h", ""})
	compare(-4, request{"PUT", "/v2/keys/a/a-", ""})
	compare(-5, request{"DELETE", "/v2/keys/a?recursive=true", ""})
	for i, pair := range heard {
		require.Equal(t, eventsUpTo(t, pair[0], index), eventsUpTo(t, pair[1], index), "seed %d, watch %s", seed, watches[i])
	}
}

func setting(t testing.TB, name string, fallback int) int {
	if os.Getenv(name) == "" {
		return fallback
	}
	value, err := strconv.Atoi(os.Getenv(name))
	require.NoError(t, err, name)
	return value
}

func randomRequest(random *rand.Rand, index int) request {
	pick := func(choices ...string) string { return choices[random.Intn(len(choices))] }
	var names []string
	for range []int{0, 1, 1, 1, 2, 2, 2, 2, 2, 3}[random.Intn(10)] {
		names = append(names, pick("a", "a", "a", "a-", "_h", "%C3%A9%20"))
	}
	method := pick("GET", "GET", "PUT", "PUT", "PUT", "PUT", "PUT", "PUT", "POST", "DELETE", "DELETE", "DELETE")
	fields := url.Values{"sorted": {"true"}}
	sometimes := func(oneIn int, name string, values ...string) {
		if random.Intn(oneIn) == 0 {
			fields.Set(name, pick(values...))
		}
	}
	sometimes(2, "value", "", "x", "x", `<"é &+>`)
	sometimes(4, "dir", "true", "1", "false")
	sometimes(4, "recursive", "true", "True")
	sometimes(5, "ttl", "", "100000", "200000")
	sometimes(4, "prevExist", "true", "false")
	sometimes(6, "prevValue", "x")
	sometimes(8, "prevIndex", "0", fmt.Sprint(index), fmt.Sprint(max(index-1, 0)))
	sometimes(20, "noValueOnSuccess", "true")
	sometimes(10, "quorum", "true")
	if random.Intn(10) == 0 {
		fields.Set("refresh", "true")
		fields.Set("ttl", "300000")
	}
	sometimes(15, pick("dir", "ttl", "prevIndex", "waitIndex", "prevExist", "prevValue", "refresh", "stream"), "", "-1", "T")
	path := "/v2/keys/" + strings.Join(names, "/")
	if method != "GET" && method != "DELETE" && random.Intn(2) == 0 {
		return request{method, path, fields.Encode()}
	}
	return request{method, path + "?" + fields.Encode(), ""}
}

// blurTime hides that the two servers got a request at different moments.
func blurTime(node object) {
	if ttl, ok := node["ttl"].(float64); ok {
		node["ttl"] = math.Round(ttl / 100000)
	}
	if _, ok := node["expiration"]; ok {
		node["expiration"] = "some time"
	}
}

func listen(server framework.Endpoints, path string) <-chan object {
	response := request{"GET", "/v2/keys" + path + "wait=true&stream=true", ""}.open(server.T.Context(), server)
	events := make(chan object, setting(server.T, "V2_REQUESTS", defaultRequests)*2+10)
	go func() {
		defer close(events)
		defer response.Body.Close()
		for decoder := json.NewDecoder(response.Body); ; {
			var event object
			if decoder.Decode(&event) != nil {
				return
			}
			visit(event, blurTime)
			events <- event
		}
	}()
	return events
}

// eventsUpTo drops repeats: etcd sends a deletion twice to a stream that watches the deleted key.
func eventsUpTo(t *testing.T, stream <-chan object, last int) (events []object) {
	for seen := 0; seen < last; {
		event := framework.Receive(t, stream)
		if index := int(event["node"].(object)["modifiedIndex"].(float64)); index > seen {
			events, seen = append(events, event), index
		}
	}
	return events
}
