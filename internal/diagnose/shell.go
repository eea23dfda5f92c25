package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Shell writes commands that reach the servers which the plugin itself was pointed at.
type Shell struct {
	// KCPFlags and ClusterFlags are kubectl's connection flags. They never hold a credential.
	KCPFlags, ClusterFlags []string
}

func (s Shell) plugin(args ...string) string {
	return words(slices.Concat([]string{"kubectl", "kcp", "workload"}, args, s.KCPFlags)...)
}

func (s Shell) kubectl(args ...string) string {
	return words(slices.Concat([]string{"kubectl"}, s.KCPFlags, args)...)
}

// inCluster never falls back on the current context, which is kcp's.
func (s Shell) inCluster(args ...string) string {
	if len(s.ClusterFlags) == 0 {
		return "kubectl --context=" + variable("CLUSTER") + " " + words(args...)
	}
	return words(slices.Concat([]string{"kubectl"}, s.ClusterFlags, args)...)
}

func (s Shell) helm(verb string, release []string) string {
	all := append([]string{"helm", verb}, release...)
	for _, flag := range s.ClusterFlags {
		if context, found := strings.CutPrefix(flag, "--context="); found {
			flag = "--kube-context=" + context
		}
		all = append(all, flag)
	}
	return words(all...)
}

// variable stands for a value that only the reader knows. Until it is set, the shell refuses the command.
func variable(name string) string { return `"${` + name + `:?}"` }

func words(all ...string) string {
	quoted := make([]string, len(all))
	for i, word := range all {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

var plainWord = regexp.MustCompile(`^[\w@+:,./-][\w@%+=:,./-]*$`)

// quote returns one shell word that means exactly the text, and is safe to print.
func quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	if escape(text) == text {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	// Octal for all but plain bytes, so that the word is inert in a shell without $'…' too.
	var out strings.Builder
	for _, b := range []byte(text) {
		if plainWord.Match([]byte{b}) {
			out.WriteByte(b)
		} else {
			fmt.Fprintf(&out, `\%03o`, b)
		}
	}
	return "$'" + out.String() + "'"
}
