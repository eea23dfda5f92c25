package lifecycle

import "testing"

func TestOnlyADeliberateDeletionOfItsMirrorDeletesAnObject(t *testing.T) {
	deliberate := MirrorFacts{Held: true, Same: true, Surroundings: Intact, Keep: NotKept}
	for code := range 2 * 2 * 3 * 3 {
		f := MirrorFacts{Held: code%2 == 1, Same: code/2%2 == 1, Surroundings: Surroundings(code / 4 % 3), Keep: Keeping(code / 12)}
		d := DecideMirrored(f)
		if (d.Action == Delete) != (f == deliberate) {
			t.Errorf("%+v gives %v", f, d)
		}
		if known := f.Surroundings != SurroundingsUnknown && f.Keep != KeepUnknown; known && d.Action != Delete && d.Action != Release {
			t.Errorf("%+v gives %v, which leaves the mirror's finalizer stuck", f, d)
		}
	}
}
