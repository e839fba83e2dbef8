version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
  settings:
    misspell:
      mode: restricted
    depguard:
      rules:
        core:
          list-mode: strict
          files:
            - "**/bus/*.go"
            - "**/bus/internal/{backlog,dispatch,driver,loop,manifest,memory,notify,observe,payloadjson,testhook,txscope}/*.go"
            - "**/internal/library/suggest/*.go"
            - "!$test"
          allow:
            - $gostd
            - github.com/plugbus/plugbus/bus/internal/backlog
            - github.com/plugbus/plugbus/bus/internal/dispatch
            - github.com/plugbus/plugbus/bus/internal/driver
            - github.com/plugbus/plugbus/bus/internal/loop
            - github.com/plugbus/plugbus/bus/internal/manifest
            - github.com/plugbus/plugbus/bus/internal/memory
            - github.com/plugbus/plugbus/bus/internal/notify
            - github.com/plugbus/plugbus/bus/internal/observe
            - github.com/plugbus/plugbus/bus/internal/payloadjson
            - github.com/plugbus/plugbus/bus/internal/testhook
            - github.com/plugbus/plugbus/bus/internal/txscope
            - github.com/plugbus/plugbus/internal/library/suggest
        library:
          files: ["**/bus/**", "!**/bus/bench/**"]
          deny:
            - { pkg: github.com/plugbus/plugbus/modules, desc: imports run from cmd to app to modules to bus }
            - { pkg: github.com/plugbus/plugbus/app, desc: imports run from cmd to app to modules to bus }
            - { pkg: github.com/plugbus/plugbus/cmd, desc: imports run from cmd to app to modules to bus }
            - { pkg: unsafe, desc: the library stays in safe Go }
        modules:
          files: ["**/modules/**"]
          deny:
            - { pkg: github.com/plugbus/plugbus/app, desc: imports run from cmd to app to modules to bus }
            - { pkg: github.com/plugbus/plugbus/cmd, desc: imports run from cmd to app to modules to bus }
        app:
          files: ["**/app/**"]
          deny:
            - { pkg: github.com/plugbus/plugbus/cmd, desc: imports run from cmd to app to modules to bus }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
