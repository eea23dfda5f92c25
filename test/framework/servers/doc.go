// Package servers runs real kcp servers and Kubernetes control planes on
// loopback. It knows nothing of package testing: the demo uses it too.
package servers
