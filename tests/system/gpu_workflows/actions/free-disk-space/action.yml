inputs:
  {tool-cache: {}, android: {}, dotnet: {}, haskell: {}, large-packages: {}, docker-images: {},
   swap-storage: {}}
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        echo "> dotnet before: $(ls /usr/share/dotnet)"
        if ${{ inputs.android }}; then sudo rm -rf /usr/local/lib/android; fi
        if ${{ inputs.dotnet }}; then sudo rm -rf /usr/share/dotnet; fi
        if ${{ inputs.swap-storage }}; then sudo swapoff -a; fi
        echo "> dotnet after: $(ls /usr/share/dotnet 2>/dev/null || echo gone)"
