package apiimporter

// dialect is what a kcp does with imports, where that shapes what is written into them.
// The zero value is a kcp that only stores them.
type dialect struct {
	// negotiates means that kcp itself merges the imports into an export, and evicts a target whose import stops fitting.
	negotiates bool
	// comparesSchemas means that a schema must have the very shape that kcp compares it with, and no constraint that it cannot compare.
	comparesSchemas bool
	// rootCompute means that tenants may get some built-in kinds from the export root:compute.
	rootCompute bool
	// oneVersion means that a resource can have only one version.
	oneVersion bool
	// fixedSubresources means that a status is written only through its subresource, and that scale has fixed paths.
	fixedSubresources bool
	// oldCEL means that validation rules are compiled as Kubernetes 1.24 does.
	oldCEL bool
}

var v011 = dialect{negotiates: true, comparesSchemas: true, rootCompute: true, oneVersion: true, fixedSubresources: true, oldCEL: true}

// dialectOf is the one place where the importer asks which kcp it faces.
func dialectOf(config Config) dialect {
	if config.Legacy {
		return v011
	}
	return dialect{}
}
