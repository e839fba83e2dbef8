package sqldb

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Step is one statement of [DB.WriteAtOnce].
type Step struct {
	Query   Query
	Numbers []int64 // its first arguments
	List    []int64 // its last, for {In}
}

// WriteAtOnce runs the steps in one transaction under the lock, and returns how many rows the
// last one changed or returned. A server gets all that in one message, and commits without
// waiting for this process. So the process cannot keep the lock by freezing.
func (db *DB) WriteAtOnce(ctx context.Context, lock Query, steps ...Step) (changed int, err error) {
	if !db.Has("BeginScript") {
		err = db.Write(ctx, func(tx Session) error {
			for _, step := range steps {
				changed = tx.Do(step.Query, step.arguments()...)
			}
			return nil
		}, lock)
		return changed, err
	}
	script := db.fill("BeginScript") + db.fill(lock, db.instance.Load().lockBase)
	for _, step := range steps {
		script += inline(db.fill(step.Query), step.arguments()) + ";"
	}
	err = db.WithConn(ctx, func(c Conn) (err error) {
		changed, err = c.Session(ctx).Raw(script) // drivers send several statements together only if there are no arguments
		return err
	})
	return changed, err
}

func (s Step) arguments() (args []any) {
	for _, n := range s.Numbers {
		args = append(args, n)
	}
	return append(args, List(s.List))
}

// inline writes the arguments of a step in place of $1 to $9. They have only numbers, so nothing
// needs escaping. Quoted names are left alone, as the schema's may have any character.
func inline(text string, args []any) string {
	var pairs []string
	for i, arg := range args {
		switch arg := arg.(type) {
		case int64:
			pairs = append(pairs, "$"+strconv.Itoa(i+1), "("+strconv.FormatInt(arg, 10)+")")
		case string:
			pairs = append(pairs, "$"+strconv.Itoa(i+1), "'"+arg+"'")
		}
	}
	replacer := strings.NewReplacer(pairs...)
	parts := strings.Split(text, `"`)
	for i := 0; i < len(parts); i += 2 {
		parts[i] = replacer.Replace(parts[i])
	}
	return strings.Join(parts, `"`)
}

// GaveWay reports whether PostgreSQL rolled a transaction back because it held
// up others: it waited too long for a lock or for its client, or was in a deadlock.
func GaveWay(err error) bool {
	states := []string{"55P03", "25P03", "40P01"}
	return err != nil && (slices.Contains(states, driver.SQLState(err)) || errorContains(err, states...)) // bun's driver has the code only in its text
}
