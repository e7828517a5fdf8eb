package core

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	codeSpan    = regexp.MustCompile("`[^`]+`")
)

func TestEveryLinkInTheManualResolves(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(filepath.Join(framework.Root(), "docs", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	link := regexp.MustCompile(`\]\(([^)#\s]*)(?:#([^)\s]*))?\)`)
	for _, page := range append(pages, filepath.Join(framework.Root(), "README.md")) {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, page), ""), -1) {
			path, anchor, target := match[1], match[2], page
			if strings.Contains(path, "://") {
				continue
			} else if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", filepath.Base(page), path)
			} else if anchor != "" && !slices.Contains(anchorsOf(t, target), anchor) {
				t.Errorf("%s links to %s#%s, but there is no such heading", filepath.Base(page), path, anchor)
			}
		}
	}
}

// On that page, a code span with a space in it is a command, or else a message.
func TestTroubleshootingQuotesOnlyRealMessages(t *testing.T) {
	t.Parallel()
	literals := stringLiterals(t, "proto/src", "server/src", "wal/src")
	command := regexp.MustCompile(`^(quorate|etcdctl|ss) `)
	var checked int
	for _, span := range codeSpan.FindAllString(prose(t, filepath.Join(framework.Root(), "docs", "troubleshooting.md")), -1) {
		message := strings.ReplaceAll(strings.Trim(span, "`"), "\n", " ")
		if !strings.Contains(message, " ") || command.MatchString(message) || message == context.DeadlineExceeded.Error() {
			continue
		}
		// The catalogue of errors adds the prefix.
		pattern := regexp.QuoteMeta(strings.TrimPrefix(message, "etcdserver: "))
		if strings.HasPrefix(message, "etcdserver: ") {
			pattern = `"` + pattern + `"`
		}
		found := regexp.MustCompile(strings.ReplaceAll(pattern, "…", ".*")).MatchString(literals)
		assert.True(t, found, "no message in the source is like %q", message)
		checked++
	}
	require.NotZero(t, checked)
}

// prose is a page without its blocks of code.
func prose(t *testing.T, page string) string {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	return fencedBlock.ReplaceAllString(string(text), "")
}

// anchorsOf names a page's headings as GitHub does.
func anchorsOf(t *testing.T, page string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	seen := map[string]int{}
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(prose(t, page), -1) {
		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprint(anchor, "-", seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

// stringLiterals has a line for each string in the Rust files, but not for those of their tests.
func stringLiterals(t *testing.T, dirs ...string) string {
	// Comments and characters are matched so that a quote in one begins no string.
	token := regexp.MustCompile(`//.*|'\\?"'|r#"(?s:.*?)"#|"(?:[^"\\]|\\(?s:.))*"`)
	continuation := regexp.MustCompile(`\\\n\s*`)
	var literals strings.Builder
	for _, dir := range dirs {
		root := os.DirFS(filepath.Join(framework.Root(), dir))
		require.NoError(t, fs.WalkDir(root, ".", func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".rs" || strings.Contains(path, "tests") {
				return err
			}
			source, err := fs.ReadFile(root, path)
			code, _, _ := strings.Cut(string(source), "\nmod tests {")
			for _, text := range token.FindAllString(code, -1) {
				if !strings.HasPrefix(text, "//") {
					literals.WriteString(continuation.ReplaceAllString(text, "") + "\n")
				}
			}
			return err
		}))
	}
	return literals.String()
}
