package tls

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// Go's client would leave such names out, so this uses openssl's.
func TestAnUnusableServerNameIsIgnored(t *testing.T) {
	t.Parallel()
	files := framework.NewAuthority(t).Issue("both")
	longHello := "-alpn " + strings.Repeat(strings.Repeat("x", 200)+",", 5) + "http/1.1 -max_send_frag 512"
	for _, program := range []string{framework.NewestEtcd(t), framework.Quorate(t)} {
		node := framework.NewNode(t, program, "solo")
		node.SecureClients(files, files)
		node.SecurePeers(files)
		node.Start()
		get := func(url, name, options string) string {
			cmd := framework.Command(framework.Program(t, "openssl"), append(strings.Fields(options),
				"-connect", strings.TrimPrefix(url, "https://"), "-servername", name, "-ign_eof", "-msg",
				"-verify_return_error", "-CAfile", files.CA, "-cert", files.Cert, "-key", files.Key)...)
			cmd.Stdin = strings.NewReader("GET /version HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
			output := framework.Run(t, cmd).Log()
			require.Contains(t, output, "etcdserver", "%q to %s with %s", name, program, options)
			return output
		}
		for _, name := range []string{"[::1]", "localhost:2379", "a..b", "10.0.0", "é", "localhost"} {
			get(node.ClientURL, name, "s_client -tls1_2")
			get(node.ClientURL, name, "s_client -tls1_3")
		}
		get(node.PeerURL, "[::1]", "s_client")
		get(node.ClientURL, "[::1]", "s_client "+longHello)
		retried := get(node.ClientURL, "[::1]", "s_client -tls1_3 -groups X448:P-256")
		require.Equal(t, 2, strings.Count(retried, "ClientHello"))
	}
}
