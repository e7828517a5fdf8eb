package image

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// builder runs buildah, without a daemon or a registry, on a store of its own.
type builder struct {
	t     *testing.T
	store string
}

func (b builder) command(args ...string) *exec.Cmd {
	store := []string{"--root", b.store + "/root", "--runroot", b.store + "/run", "--storage-driver", "vfs"}
	cmd := framework.Command(framework.Program(b.t, "buildah"), append(store, args...)...)
	cmd.Env = append(cmd.Env, "BUILDAH_ISOLATION=chroot")
	return cmd
}

// run has no time limit, since a build may compile for minutes.
func (b builder) run(args ...string) string {
	var complaints strings.Builder
	cmd := b.command(args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	require.NoError(b.t, err, "%s\n%s%s", cmd, output, &complaints)
	return strings.TrimSpace(string(output))
}

// newBuilder has a stand-in for each image that the Dockerfile starts from. They hold a few of this
// host's programs, and a cargo that copies the binary under test instead of compiling it.
func newBuilder(t *testing.T) builder {
	b, base := builder{t, t.TempDir()}, t.TempDir()
	programs := []string{"/bin/sh", "/usr/bin/install", "/usr/bin/ln"}
	libraries := framework.Run(t, framework.Command("ldd", append(programs, framework.Quorate(t))...)).OK()
	for _, library := range regexp.MustCompile(`(/\S+) \(`).FindAllStringSubmatch(libraries, -1) {
		programs = append(programs, library[1])
	}
	for _, path := range programs {
		framework.Run(t, framework.Command("install", "-D", path, base+path)).OK()
	}
	require.NoError(t, os.Mkdir(base+"/tmp", 0o777))
	cargo := filepath.Join(t.TempDir(), "cargo")
	require.NoError(t, os.WriteFile(cargo, []byte("#!/bin/sh\ninstall -D /built target/release/quorate\n"), 0o755))
	const roots = "/etc/ssl/certs/ca-certificates.crt"
	extras := map[string]map[string]string{"rust": {cargo: "/usr/bin/cargo", framework.Quorate(t): "/built", roots: roots}}

	dockerfile, err := os.ReadFile(filepath.Join(framework.Root(), "Dockerfile"))
	require.NoError(t, err)
	for _, from := range regexp.MustCompile(`(?m)^FROM ((\w+):\S+)`).FindAllStringSubmatch(string(dockerfile), -1) {
		container := b.run("from", "scratch")
		b.run("copy", container, base, "/")
		for source, destination := range extras[from[2]] {
			b.run("copy", container, source, destination)
		}
		b.run("config", "--env", "PATH=/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin", "--env", "GOPROXY=off",
			"--env", "GOMODCACHE=/modules", "--env", "GOCACHE=/cache", container)
		b.run("commit", "--rm", container, "localhost/"+from[1])
	}
	return b
}

// build lends the stand-ins this host's Go and its caches.
func (b builder) build(name string, options ...string) image {
	args := []string{"build", "--pull-never", "--format", "docker", "--tag", name}
	for variable, path := range map[string]string{"GOROOT": "/usr/local/go:ro", "GOMODCACHE": "/modules:ro", "GOCACHE": "/cache"} {
		args = append(args, "--volume", framework.Run(b.t, framework.Command("go", "env", variable)).OK()+":"+path)
	}
	b.run(slices.Concat(args, options, []string{framework.Root()})...)
	var inspected struct{ Docker struct{ Config config } }
	require.NoError(b.t, json.Unmarshal([]byte(b.run("inspect", "--type", "image", name)), &inspected))
	return image{b, inspected.Docker.Config, b.run("from", "--pull-never", name)}
}

type config struct {
	User            string
	Entrypoint, Cmd []string
}

type image struct {
	builder
	config
	container string
}

// exec runs a command as a kubelet does, past any ENTRYPOINT, with these host directories mounted.
func (i image) exec(mounts []string, command ...string) *framework.Process {
	args := []string{"run", "--network", "host", "--env", "QUORATE_RESOLV_CONF=/dev/null"}
	for _, dir := range mounts {
		args = append(args, "--volume", fmt.Sprintf("%s:%s", dir, dir))
	}
	return framework.Start(i.t, i.command(slices.Concat(args, []string{i.container, "--"}, command)...))
}

// start runs the image as `docker run IMAGE ARGS...` does.
func (i image) start(mounts []string, args ...string) *framework.Process {
	return i.exec(mounts, slices.Concat(i.Entrypoint, args)...)
}
