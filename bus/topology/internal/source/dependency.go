package source

// Dependency is an import by which a module's file depends on a module's package.
type Dependency struct {
	From *File
	// Import is in From, or else in the shared code that Via leads to.
	Import *Import
	// Via, unless nil, is From's import of shared code.
	Via *Import
}

// findDependencies returns what the modules import of modules, directly or through
// shared code. Shared code that no module imports, such as the program that
// wires them, is never looked at.
func (s *Source) findDependencies() ([]Dependency, error) {
	// Files with equal rights reach the same things through a shared package, so one visit does for all.
	type visit struct {
		from       Place
		test       bool
		importPath string
	}
	visited := map[visit]bool{}
	var all []Dependency
	var follow func(d Dependency) error
	follow = func(d Dependency) error {
		if d.Import.Module != "" {
			all = append(all, d)
			return nil
		}
		v := visit{d.From.Place, d.From.Test, d.Import.Path}
		if visited[v] {
			return nil
		}
		visited[v] = true
		if d.Via == nil {
			d.Via = d.Import
		}
		files, err := s.readPackage(d.Import.Path)
		if err != nil {
			return err
		}
		for _, f := range files {
			for _, im := range f.Imports {
				if err := follow(Dependency{From: d.From, Import: im, Via: d.Via}); err != nil {
					return err
				}
			}
		}
		return nil
	}
	for _, f := range s.Files {
		for _, im := range f.Imports {
			if err := follow(Dependency{From: f, Import: im}); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}
