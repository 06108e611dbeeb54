<?xml version="1.0" encoding="UTF-8"?>
<!-- The container bundle. scripts/build-vespa builds the JNI library first, and then runs this. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>onnximport</groupId>
  <artifactId>onnx-import</artifactId>
  <version>0.2.0</version>
  <packaging>container-plugin</packaging>

  <properties>
    <vespa.version>8.700.24</vespa.version>
    <!-- Vespa's default image runs JDK 17. -->
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- The CMake build directory that contains the JNI library. -->
    <cmake.directory>${project.basedir}/../../build/portable</cmake.directory>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.yahoo.vespa</groupId>
      <artifactId>container</artifactId>
      <version>${vespa.version}</version>
      <scope>provided</scope>
    </dependency>
    <!-- OnnxRuntime and OnnxEvaluator, which are exported but are not public API. -->
    <dependency>
      <groupId>com.yahoo.vespa</groupId>
      <artifactId>model-integration</artifactId>
      <version>${vespa.version}</version>
      <scope>provided</scope>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>

  <build>
    <directory>${cmake.directory}/integrations/vespa/maven</directory>
    <finalName>onnx-import</finalName>
    <resources>
      <resource>
        <directory>src/main/resources</directory>
      </resource>
      <resource>
        <directory>${cmake.directory}/integrations/vespa/resources</directory>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <groupId>com.yahoo.vespa</groupId>
        <artifactId>bundle-plugin</artifactId>
        <version>${vespa.version}</version>
        <extensions>true</extensions>
        <configuration>
          <failOnWarnings>true</failOnWarnings>
          <suppressWarningPublicApi>true</suppressWarningPublicApi>
          <useCommonAssemblyIds>true</useCommonAssemblyIds>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-enforcer-plugin</artifactId>
        <version>3.8.0</version>
        <executions>
          <execution>
            <goals><goal>enforce</goal></goals>
            <configuration>
              <rules>
                <requireJavaVersion><version>25</version></requireJavaVersion>
                <requireMavenVersion><version>3.10</version></requireMavenVersion>
              </rules>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.16.0</version>
        <configuration>
          <proc>none</proc>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.5.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.7.0</version>
      </plugin>
    </plugins>
  </build>
</project>
