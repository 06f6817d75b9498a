from archwheel.cli import main

raise SystemExit(main())
