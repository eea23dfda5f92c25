// Package diagnose turns what the plugin has read into findings, for its
// commands doctor and trace. It has no clients: Location, Workspace and Trace
// hold facts, and their Check methods are pure functions of those.
package diagnose
