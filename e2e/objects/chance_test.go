package objects

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"
)

// object is JSON under construction.
type object = map[string]any

// chance makes up the parts of objects that people and machines choose.
type chance struct {
	*rand.Rand
	words []string
}

// newChance takes its vocabulary from a text, so that names compress as words do.
func newChance(text string) chance {
	words := regexp.MustCompile(`\b[a-z]{4,12}\b`).FindAllString(text, -1)
	slices.Sort(words)
	return chance{rand.New(rand.NewPCG(1, 1)), slices.Compact(words)}
}

func (c chance) between(least, most int) int { return least + c.IntN(most-least+1) }

// skewed is mostly small, and now and then near most.
func (c chance) skewed(most int) int { return c.IntN(c.IntN(most+1) + 1) }

func (c chance) percent(share int) bool { return c.IntN(100) < share }

func (c chance) oneOf(choices ...string) string { return choices[c.IntN(len(choices))] }

func (c chance) word() string { return c.oneOf(c.words...) }

func (c chance) phrase(words int, separator string) string {
	return strings.Join(several(words, c.word), separator)
}

func (c chance) name() string { return c.phrase(2, "-") }

func (c chance) bytes(count int) []byte {
	return several(count, func() byte { return byte(c.Uint32()) })
}

func (c chance) hex(digits int) string { return hex.EncodeToString(c.bytes(digits / 2)) }

func (c chance) base64(count int) string { return base64.StdEncoding.EncodeToString(c.bytes(count)) }

func (c chance) uuid() string {
	return strings.Join([]string{c.hex(8), c.hex(4), c.hex(4), c.hex(4), c.hex(12)}, "-")
}

// ip is only ever data: nothing dials it.
func (c chance) ip() string {
	return fmt.Sprintf("10.%d.%d.%d", c.between(128, 131), c.IntN(256), c.between(2, 254))
}

func (c chance) version() string {
	return fmt.Sprintf("v%d.%d.%d", c.skewed(9), c.IntN(40), c.skewed(30))
}

func (c chance) repository() string {
	return c.oneOf("images", "mirror", "builds.eu", "builds.us") + ".example/" + c.word() + "/" + c.name()
}

// moment is in the last month.
func (c chance) moment() time.Time {
	return time.Now().UTC().Add(-time.Duration(c.Int64N(int64(30 * 24 * time.Hour))))
}

// setting is the value of a variable, a flag or an annotation.
func (c chance) setting() string {
	switch c.IntN(8) {
	case 0, 1:
		return c.oneOf("true", "false", "info", "production", "30s")
	case 2:
		return fmt.Sprint(c.skewed(65000))
	case 3:
		return fmt.Sprintf("https://%s.%s.svc.cluster.local:%d/%s", c.name(), c.word(), c.between(1024, 9999), c.word())
	case 4:
		return "/" + c.phrase(c.between(2, 4), "/")
	case 5:
		return c.hex(32)
	default:
		return c.phrase(c.between(1, 4), c.oneOf(",", "-", "."))
	}
}

// settings has count of them, each under a name from key.
func (c chance) settings(count int, key func() string) object {
	settings := object{}
	for range count {
		settings[key()] = c.setting()
	}
	return settings
}

func (c chance) qualifiedName() string { return c.word() + ".example/" + c.name() }

func several[T any](count int, next func() T) []T {
	items := make([]T, count)
	for index := range items {
		items[index] = next()
	}
	return items
}
